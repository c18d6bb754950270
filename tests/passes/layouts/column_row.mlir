// RUN: dist-compile %s -o %t --explain '*' | sed -n '/^Collectives/,$p' \
// RUN:   | FileCheck %s --implicit-check-not=' of shape '

// One all-reduce forward, and one backward.
// CHECK-COUNT-2: all_reduce over tp of shape [2, 8, 4]
#mesh = #dist.mesh<tp=2>
func.func @main() {
  %input = nn.input "x" : tensor<2x8x4xf32>
  %up = nn.parameter "up" {dist.sharding = #dist.sharding<#mesh, [tp, _]>} : tensor<16x4xf32>
  %down = nn.parameter "down" {dist.sharding = #dist.sharding<#mesh, [_, tp]>} : tensor<4x16xf32>
  %seed = nn.input "seed" : tensor<2x8x4xf32>
  %x = nn.layer_norm %input from 2 epsilon 1.0e-5 : tensor<2x8x4xf32>
  %h = nn.dot "bsi,oi->bso" %x, %up : tensor<2x8x4xf32>, tensor<16x4xf32> -> tensor<2x8x16xf32>
  %a = nn.gelu %h : tensor<2x8x16xf32>
  %d = nn.dot "bsi,oi->bso" %a, %down : tensor<2x8x16xf32>, tensor<4x16xf32> -> tensor<2x8x4xf32>
  %y = nn.add %x, %d : tensor<2x8x4xf32>
  %dx, %dup, %ddown = nn.grad %y seed %seed : tensor<2x8x4xf32>
      wrt %input, %up, %down : tensor<2x8x4xf32>, tensor<16x4xf32>, tensor<4x16xf32>
  nn.output "y" %y : tensor<2x8x4xf32>
  nn.output "dx" %dx : tensor<2x8x4xf32>
  nn.output "dup" %dup : tensor<16x4xf32>
  nn.output "ddown" %ddown : tensor<4x16xf32>
  return
}
