// RUN: dist-compile %s -o %t --explain '*' | sed -n '/^Collectives/,$p' \
// RUN:   | FileCheck %s --implicit-check-not=' of shape '

// Tokens go to their experts and come back, and so do their gradients. No weight moves, and no
// weight's gradient is reduced.
// CHECK: all_to_all over ep of shape [4, 2, 3, 5], from [_, ep, _, _] to [ep, _, _, _]
// CHECK: all_to_all over ep of shape [4, 2, 3, 5], from [ep, _, _, _] to [_, ep, _, _]
// CHECK: all_to_all over ep of shape [4, 2, 3, 5], from [_, ep, _, _] to [ep, _, _, _]
// CHECK: all_to_all over ep of shape [4, 2, 3, 5], from [ep, _, _, _] to [_, ep, _, _]
#mesh = #dist.mesh<ep=2>
func.func @main() {
  %x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [ep]>} : tensor<2x6x5xf32>
  %routes = nn.input "routes" {dist.sharding = #dist.sharding<#mesh, [ep]>} : tensor<2x6x4x3xf32>
  %up = nn.parameter "up" {dist.sharding = #dist.sharding<#mesh, [ep]>} : tensor<4x5x7xf32>
  %down = nn.parameter "down" {dist.sharding = #dist.sharding<#mesh, [ep]>} : tensor<4x7x5xf32>
  %tokens = nn.dot "bsec,bsm->ebcm" %routes, %x
      : tensor<2x6x4x3xf32>, tensor<2x6x5xf32> -> tensor<4x2x3x5xf32>
  %h = nn.dot "ebcm,emh->ebch" %tokens, %up
      : tensor<4x2x3x5xf32>, tensor<4x5x7xf32> -> tensor<4x2x3x7xf32>
  %a = nn.tanh %h : tensor<4x2x3x7xf32>
  %answers = nn.dot "ebch,ehm->ebcm" %a, %down
      : tensor<4x2x3x7xf32>, tensor<4x7x5xf32> -> tensor<4x2x3x5xf32>
  %y = nn.dot "bsec,ebcm->bsm" %routes, %answers
      : tensor<2x6x4x3xf32>, tensor<4x2x3x5xf32> -> tensor<2x6x5xf32>
  %squares = nn.mul %y, %y : tensor<2x6x5xf32>
  %dx, %dup, %ddown = nn.grad %squares : tensor<2x6x5xf32>
      wrt %x, %up, %down : tensor<2x6x5xf32>, tensor<4x5x7xf32>, tensor<4x7x5xf32>
  nn.output "dx" %dx : tensor<2x6x5xf32>
  nn.output "dup" %dup : tensor<4x5x7xf32>
  nn.output "ddown" %ddown : tensor<4x7x5xf32>
  return
}
