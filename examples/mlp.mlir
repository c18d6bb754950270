// Regression with a two-layer network, on four ranks. Its weights come from `dist-run --load`.
#mesh = #dist.mesh<dp=2, tp=2>

func.func @main() {
  %x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [dp]>} : tensor<8x4xf32>
  %y = nn.input "y" : tensor<8xf32>
  %up = nn.parameter "up" {dist.sharding = #dist.sharding<#mesh, [tp]>} : tensor<16x4xf32>
  %down = nn.parameter "down" : tensor<16xf32>

  %z = nn.dot "bi,hi->bh" %x, %up : tensor<8x4xf32>, tensor<16x4xf32> -> tensor<8x16xf32>
  %h = nn.tanh %z : tensor<8x16xf32>
  %fit = nn.dot "bh,h->b" %h, %down : tensor<8x16xf32>, tensor<16xf32> -> tensor<8xf32>
  %error = nn.sub %fit, %y : tensor<8xf32>
  %loss = nn.dot "b,b->" %error, %error : tensor<8xf32>, tensor<8xf32> -> tensor<f32>

  %slope = nn.grad %fit : tensor<8xf32> wrt %x : tensor<8x4xf32>
  nn.output "slope" %slope : tensor<8x4xf32>
  nn.minimize %loss "sgd { lr: 0.01 }" : tensor<f32>
  return
}
