// RUN: dist-compile %s -o %t --explain '*' | sed -n '/^Collectives/,$p' \
// RUN:   | FileCheck %s --implicit-check-not=' of shape '

// Uneven pieces stay where they are. All that moves is the mean, and the weight's gradient.
// CHECK: all_reduce over dp of shape []
// CHECK: all_reduce over dp of shape [3]
#mesh = #dist.mesh<dp=4>
func.func @main() {
  %x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [dp]>} : tensor<10x3xf32>
  %w = nn.parameter "w" : tensor<3xf32>
  %y, %mean = dist.local_map %x, %w : tensor<10x3xf32>, tensor<3xf32>
      out [#dist.sharding<#mesh, [dp]>, #dist.sharding<#mesh, [], partial avg dp>]
      -> tensor<10xf32>, tensor<f32> {
  ^longer(%a: tensor<3x3xf32>, %v: tensor<3xf32>):
    %h = nn.dot "bi,i->b" %a, %v : tensor<3x3xf32>, tensor<3xf32> -> tensor<3xf32>
    %t = nn.tanh %h : tensor<3xf32>
    %s = nn.reduce sum %t over [0] : tensor<3xf32> -> tensor<f32>
    dist.yield %t, %s : tensor<3xf32>, tensor<f32>
  }, {
  ^shorter(%a: tensor<1x3xf32>, %v: tensor<3xf32>):
    %h = nn.dot "bi,i->b" %a, %v : tensor<1x3xf32>, tensor<3xf32> -> tensor<1xf32>
    %t = nn.tanh %h : tensor<1xf32>
    %s = nn.reduce sum %t over [0] : tensor<1xf32> -> tensor<f32>
    dist.yield %t, %s : tensor<1xf32>, tensor<f32>
  }
  %dw = nn.grad %mean : tensor<f32> wrt %w : tensor<3xf32>
  nn.output "y" %y : tensor<10xf32>
  nn.output "mean" %mean : tensor<f32>
  nn.output "dw" %dw : tensor<3xf32>
  return
}
