// A rank of a local_map that holds nothing takes the maximum of nothing. Its tangent was NaN.
func.func @main() {
  %x = nn.input "x" : tensor<2x3xf64>
  %none = nn.slice %x from [0, 0] by [1, 1] : tensor<2x3xf64> -> tensor<0x3xf64>
  %lowest = nn.reduce max %none over [0] : tensor<0x3xf64> -> tensor<3xf64>
  %own = nn.reduce max %x over [0] : tensor<2x3xf64> -> tensor<3xf64>
  %y = nn.maximum %lowest, %own : tensor<3xf64>
  %dy = nn.jvp %y : tensor<3xf64> wrt %x along %x : tensor<2x3xf64>
  %dlowest = nn.jvp %lowest : tensor<3xf64> wrt %x along %x : tensor<2x3xf64>
  nn.output "dy" %dy : tensor<3xf64>
  nn.output "dlowest" %dlowest : tensor<3xf64>
  return
}
