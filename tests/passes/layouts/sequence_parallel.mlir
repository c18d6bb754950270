// RUN: dist-compile %s -o %t --explain '*' | sed -n '/^Collectives/,$p' \
// RUN:   | FileCheck %s --implicit-check-not=' of shape '

// Between the products the sequence is split. Each all-reduce of the column and row layout becomes
// an all-gather and a reduce-scatter, and no weight moves.
// CHECK: all_gather over tp of shape [2, 8, 4], from [_, tp, _] to [_, _, _]
// CHECK: reduce_scatter over tp of shape [2, 8, 4], from [_, _, _], partial sum over tp to [_, tp, _]
// CHECK: all_gather over tp of shape [2, 8, 4], from [_, tp, _] to [_, _, _]
// CHECK: reduce_scatter over tp of shape [2, 8, 4], from [_, _, _], partial sum over tp to [_, tp, _]
#mesh = #dist.mesh<tp=2>
func.func @main() {
  %input = nn.input "x" : tensor<2x8x4xf32>
  %up = nn.parameter "up" {dist.sharding = #dist.sharding<#mesh, [tp, _]>} : tensor<16x4xf32>
  %down = nn.parameter "down" {dist.sharding = #dist.sharding<#mesh, [_, tp]>} : tensor<4x16xf32>
  %seed = nn.input "seed" : tensor<2x8x4xf32>
  %n = nn.layer_norm %input from 2 epsilon 1.0e-5 : tensor<2x8x4xf32>
  %x = dist.shard %n : tensor<2x8x4xf32> to #dist.sharding<#mesh, [_, tp]>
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
