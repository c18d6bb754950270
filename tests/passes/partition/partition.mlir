// RUN: dist-opt %s --split-input-file --propagate-shardings --insert-reshards --lower-reshards --partition | FileCheck %s
// RUN: not dist-opt %s --split-input-file --propagate-shardings --partition 2>&1 | FileCheck %s --check-prefix=EARLY

// EARLY: must be lowered first

// 5 rows over 4 ranks are 2, 2, 1 and 0.
// CHECK: exec.tensor input "x" in #dist.sharding<#mesh, [dp]> of tensor<5xf32>
// CHECK: exec.rank_class [0, 1]
// CHECK: exec.start all_gather %{{.*}} counts [2, 2, 1, 0] {{.*}} : tensor<2xf32> -> tensor<5xf32>
// CHECK: exec.rank_class [2]
// CHECK: exec.start all_gather %{{.*}} counts [2, 2, 1, 0] {{.*}} : tensor<1xf32> -> tensor<5xf32>
// CHECK: exec.rank_class [3]
// CHECK: exec.start all_gather %{{.*}} counts [2, 2, 1, 0] {{.*}} : tensor<0xf32> -> tensor<5xf32>
#mesh = #dist.mesh<dp=4>
func.func @main() {
  %x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [dp]>} : tensor<5xf32>
  %whole = dist.reshard %x : tensor<5xf32> to #dist.sharding<#mesh, [_]>
  nn.output "whole" %whole : tensor<5xf32>
  return
}

// -----
// Ranks that differ only in an offset are one class.
// CHECK: exec.rank_class [0, 1, 2, 3]
// CHECK: exec.rank_constant [0, 4, 0, 4]
// CHECK: exec.dynamic_slice
// CHECK-NOT: exec.rank_class
#mesh = #dist.mesh<dp=2, tp=2>
func.func @main() {
  %x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [_]>} : tensor<8xf32>
  %half = dist.reshard %x : tensor<8xf32> to #dist.sharding<#mesh, [tp]>
  nn.output "half" %half : tensor<8xf32>
  return
}

// -----
// Ranks that keep their tiles start nothing, and the others send theirs as they lie.
// CHECK: exec.rank_class [0, 3]
// CHECK-NOT: exec.start
// CHECK: exec.rank_class [1, 2]
// CHECK: exec.start send_recv %{{.*}} pieces(dense<{{\[}}[1, 2, 0, 0, 2], [2, 1, 0, 0, 2]]>
#mesh = #dist.mesh<dp=2, tp=2>
func.func @main() {
  %x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [dp*tp]>} : tensor<8xf32>
  %swapped = dist.reshard %x : tensor<8xf32> to #dist.sharding<#mesh, [tp*dp]>
  nn.output "swapped" %swapped : tensor<8xf32>
  return
}
