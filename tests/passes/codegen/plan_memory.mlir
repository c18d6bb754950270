// RUN: dist-opt %s --split-input-file --fuse-kernels --plan-memory | FileCheck %s --implicit-check-not=exec.copy

// State is updated in place, so the arena holds nothing else.
// CHECK: exec.rank_class [0] arena 512
// CHECK: exec.launch {{.*}} {exec.offsets = array<i64: 256, 0>}
exec.rank_class [0] {
  exec.task "train" {
    %w = nn.parameter "w" : tensor<64xf32>
    %m = nn.optimizer_state "m" : tensor<64xf32>
    %next_m = nn.add %m, %w : tensor<64xf32>
    %next_w = nn.sub %w, %next_m : tensor<64xf32>
    nn.assign %m = %next_m : tensor<64xf32>
    nn.assign %w = %next_w : tensor<64xf32>
  }
}

// -----
// A kernel that reads other positions cannot write over its input.
// CHECK: exec.rank_class [0] arena 512
// CHECK: exec.launch {{.*}} {exec.offsets = array<i64: 256>}
// CHECK: exec.copy {{.*}} {exec.offsets = array<i64: 0>}
exec.rank_class [0] {
  exec.task "train" {
    %w = nn.buffer "w" : tensor<8x8xf32>
    %flipped = nn.transpose %w [1, 0] : tensor<8x8xf32> -> tensor<8x8xf32>
    nn.assign %w = %flipped : tensor<8x8xf32>
  }
}

// -----
// In a swap, each place is read before it is written.
// CHECK: %[[A:.*]] = nn.buffer "a" {exec.offsets = array<i64: 0>}
// CHECK: %[[B:.*]] = nn.buffer "b" {exec.offsets = array<i64: 64>}
// CHECK: %[[KEPT:.*]] = exec.copy %[[B]] {exec.offsets = array<i64: 128>}
// CHECK: exec.copy %[[A]] {exec.offsets = array<i64: 64>}
// CHECK: exec.copy %[[KEPT]] {exec.offsets = array<i64: 0>}
exec.rank_class [0] {
  exec.task "train" {
    %a = nn.buffer "a" : tensor<4xf32>
    %b = nn.buffer "b" : tensor<4xf32>
    nn.assign %a = %b : tensor<4xf32>
    nn.assign %b = %a : tensor<4xf32>
  }
}
