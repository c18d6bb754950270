// RUN: dist-compile %s -o %t --explain '*' | sed -n '/^Collectives/,$p' \
// RUN:   | FileCheck %s --implicit-check-not=' of shape '
// RUN: dist-opt %s --ring-attention --expand-gradients --canonicalize --cse --propagate-shardings \
// RUN:   --insert-reshards --lower-reshards --cse --partition \
// RUN:   | FileCheck %s --check-prefix=RANK --implicit-check-not=exec.rank_class

// On three ranks the keys and the values each move on twice, and their gradients twice back.
// CHECK-COUNT-8: halo exchange over cp of shape [3, 2, 4, 4]

// All ranks run one program, in which each sends one block to one neighbour.
// RANK: exec.rank_class [0, 1, 2]
// RANK-COUNT-4: exec.start send_recv {{.*}}[0, 1, 0, 0, 32], [1, 2, 0, 0, 32], [2, 0, 0, 0, 32]]
// RANK-COUNT-4: exec.start send_recv {{.*}}[0, 2, 0, 0, 32], [1, 0, 0, 0, 32], [2, 1, 0, 0, 32]]
#mesh = #dist.mesh<cp=3>
func.func @main() {
  %q = nn.input "q" {dist.sharding = #dist.sharding<#mesh, [_, cp]>} : tensor<2x12x4xf32>
  %k = nn.input "k" {dist.sharding = #dist.sharding<#mesh, [_, cp]>} : tensor<2x12x4xf32>
  %v = nn.input "v" : tensor<2x12x4xf32>
  %y = nn.attention %q, %k, %v scale 0.5 causal
      : tensor<2x12x4xf32>, tensor<2x12x4xf32>, tensor<2x12x4xf32> -> tensor<2x12x4xf32>
  %dq, %dk, %dv = nn.grad %y : tensor<2x12x4xf32>
      wrt %q, %k, %v : tensor<2x12x4xf32>, tensor<2x12x4xf32>, tensor<2x12x4xf32>
  nn.output "y" %y : tensor<2x12x4xf32>
  nn.output "dq" %dq : tensor<2x12x4xf32>
  nn.output "dk" %dk : tensor<2x12x4xf32>
  nn.output "dv" %dv : tensor<2x12x4xf32>
  return
}
