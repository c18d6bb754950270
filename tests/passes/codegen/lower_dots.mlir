// RUN: dist-opt %s --lower-dots --split-reductions | FileCheck %s

exec.rank_class [0] {
  exec.task "eval" {
    // Heads that are slices of a fused projection are read where they lie.
    // CHECK: %[[QK:.*]] = nn.input "qk"
    // CHECK-NEXT: exec.matmul [2, 16, 16, 8] %[[QK]] [0, 8, 32, 1], %[[QK]] [16, 8, 1, 32] into [0, 256, 16, 1]
    %qk = nn.input "qk" : tensor<16x4x8xf32>
    %q = nn.slice %qk from [0, 0, 0] by [1, 1, 1] : tensor<16x4x8xf32> -> tensor<16x2x8xf32>
    %k = nn.slice %qk from [0, 2, 0] by [1, 1, 1] : tensor<16x4x8xf32> -> tensor<16x2x8xf32>
    %scores = nn.dot "ihd,jhd->hij" %q, %k : tensor<16x2x8xf32>, tensor<16x2x8xf32> -> tensor<2x16x16xf32>
    nn.output "scores" %scores : tensor<2x16x16xf32>

    // A transposed result swaps the operands.
    // CHECK: %[[A:.*]] = nn.input "a"
    // CHECK: %[[B:.*]] = nn.input "b"
    // CHECK-NEXT: exec.matmul [30, 10, 20] %[[B]] [0, 1, 30], %[[A]] [0, 1, 20] into [0, 10, 1]
    %a = nn.input "a" : tensor<10x20xf32>
    %b = nn.input "b" : tensor<20x30xf32>
    %t = nn.dot "ij,jk->ki" %a, %b : tensor<10x20xf32>, tensor<20x30xf32> -> tensor<30x10xf32>
    nn.output "t" %t : tensor<30x10xf32>

    // An inner product is generated, and a long one is summed in levels.
    // CHECK: nn.mul
    // CHECK: nn.reduce sum {{.*}} : tensor<1x25x4000x1xf32> -> tensor<1x25x1xf32>
    // CHECK: nn.reduce sum {{.*}} : tensor<1x25x1xf32> -> tensor<1x1xf32>
    %x = nn.input "x" : tensor<100000xf32>
    %norm = nn.dot "i,i->" %x, %x : tensor<100000xf32>, tensor<100000xf32> -> tensor<f32>
    nn.output "norm" %norm : tensor<f32>
  }
}
