// Blocks that factor in two ways: which factor of the 72 holds the empty block?
#mesh = #dist.mesh<a=2, b=2>
func.func @main() {
  %v0 = nn.input "x0" {dist.sharding = #dist.sharding<#mesh, [b, a, _]>} : tensor<3x12x4xf64>
  %v2 = nn.input "x1" {dist.sharding = #dist.sharding<#mesh, [b, ?]>} : tensor<3x2xi64>
  %v3 = nn.gather %v0[%v2] along 1 : tensor<3x12x4xf64>, tensor<3x2xi64> -> tensor<3x3x2x4xf64>
  %v4 = dist.reshard %v3 : tensor<3x3x2x4xf64> to #dist.sharding<#mesh, [_, ?, b, a{0, 4}]>
  %v6 = nn.reshape %v4 : tensor<3x3x2x4xf64> -> tensor<72x1xf64>
  %v12 = nn.transpose %v6 [0, 1] : tensor<72x1xf64> -> tensor<72x1xf64>
  %v13 = nn.transpose %v12 [1, 0] : tensor<72x1xf64> -> tensor<1x72xf64>
  %v16 = nn.slice %v13 from [0, 0] by [1, 1] : tensor<1x72xf64> -> tensor<1x72xf64>
  %v17 = nn.input "x3" {dist.sharding = #dist.sharding<#mesh, [_, _]>} : tensor<1x72xf64>
  nn.output "last" %v16 : tensor<1x72xf64>
  nn.output "other" %v3 : tensor<3x3x2x4xf64>
  %dv0 = nn.grad %v16 seed %v17 : tensor<1x72xf64> wrt %v0 : tensor<3x12x4xf64>
  nn.output "dv0" %dv0 : tensor<3x12x4xf64>
  return
}
