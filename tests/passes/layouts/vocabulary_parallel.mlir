// RUN: dist-compile %s -o %t --explain '*' | sed -n '/^Collectives/,$p' \
// RUN:   | FileCheck %s --implicit-check-not=' of shape '

// A tied embedding and head with an uneven vocabulary. Nothing that has the vocabulary in it moves:
// the embedding is summed, then three numbers for each token, then the head's input gradient.
// CHECK: all_reduce over tp of shape [6, 4], from [_, _], partial sum
// CHECK: all_reduce over tp of shape [6], from [_], partial max
// CHECK: all_reduce over tp of shape [6], from [_], partial sum
// CHECK: all_reduce over tp of shape [6], from [_], partial sum
// CHECK: all_reduce over tp of shape [6, 4], from [_, _], partial sum
#mesh = #dist.mesh<tp=4>
func.func @main() {
  %ids = nn.input "ids" : tensor<6xi64>
  %labels = nn.input "labels" : tensor<6xi64>
  %table = nn.parameter "table" {dist.sharding = #dist.sharding<#mesh, [tp, _]>} : tensor<50x4xf32>
  %e = nn.gather %table[%ids] along 0 : tensor<50x4xf32>, tensor<6xi64> -> tensor<6x4xf32>
  %h = nn.tanh %e : tensor<6x4xf32>
  %logits = nn.dot "ti,vi->tv" %h, %table : tensor<6x4xf32>, tensor<50x4xf32> -> tensor<6x50xf32>
  %losses = nn.cross_entropy %logits, %labels : tensor<6x50xf32>, tensor<6xi64> -> tensor<6xf32>
  %loss = nn.reduce sum %losses over [0] : tensor<6xf32> -> tensor<f32>
  nn.minimize %loss "sgd { lr: 0.1 }" : tensor<f32>
  return
}
