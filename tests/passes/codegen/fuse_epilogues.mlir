// RUN: dist-opt %s --target-cuda --lower-dots --fuse-epilogues | dist-opt | FileCheck %s

!x = tensor<2x8x16xf32>
exec.rank_class [0] {
  exec.task "eval" {
    %x = nn.input "x" : !x
    %w = nn.parameter "w" : tensor<16x16xf32>
    // CHECK: %[[BIAS:.*]] = nn.parameter "bias"
    %bias = nn.parameter "bias" : tensor<16xf32>
    %rows = nn.broadcast %bias [2] : tensor<16xf32> -> !x

    // CHECK: %[[BOTH:.*]] = exec.matmul {{.*}} plus %[[BIAS]] : tensor<16xf32> then gelu_tanh
    // CHECK-NEXT: nn.output "both" %[[BOTH]]
    %a0 = nn.dot "bti,oi->bto" %x, %w : !x, tensor<16x16xf32> -> !x
    %a1 = nn.add %rows, %a0 : !x
    %a2 = nn.gelu_tanh %a1 : !x
    nn.output "both" %a2 : !x

    // The value before the activation is needed, as a backward pass needs it.
    // CHECK: exec.matmul {{.*}} plus %[[BIAS]] : tensor<16xf32>{{$}}
    // CHECK-NEXT: nn.gelu_tanh
    %b0 = nn.dot "bti,oi->bto" %x, %w : !x, tensor<16x16xf32> -> !x
    %b1 = nn.add %b0, %rows : !x
    %b2 = nn.gelu_tanh %b1 : !x
    nn.output "before" %b1 : !x
    nn.output "after" %b2 : !x

    // The library has no exact GELU.
    // CHECK: exec.matmul {{.*}} -> tensor<2x8x16xf32>{{$}}
    // CHECK-NEXT: nn.gelu
    %c0 = nn.dot "bti,oi->bto" %x, %w : !x, tensor<16x16xf32> -> !x
    %c1 = nn.gelu %c0 : !x
    nn.output "exact" %c1 : !x

    // Its ReLU would hide a NaN.
    // CHECK: exec.matmul {{.*}} -> tensor<2x8x16xf32>{{$}}
    // CHECK-NEXT: nn.relu
    %e0 = nn.dot "bti,oi->bto" %x, %w : !x, tensor<16x16xf32> -> !x
    %e1 = nn.relu %e0 : !x
    nn.output "rectified" %e1 : !x

    // A vector of the right length that runs down the columns is no bias.
    // CHECK: exec.matmul {{.*}} -> tensor<16x16xf32>{{$}}
    // CHECK: nn.add
    %d0 = nn.dot "ij,jk->ik" %w, %w : tensor<16x16xf32>, tensor<16x16xf32> -> tensor<16x16xf32>
    %columns = nn.broadcast %bias [0] : tensor<16xf32> -> tensor<16x16xf32>
    %d1 = nn.add %d0, %columns : tensor<16x16xf32>
    nn.output "down" %d1 : tensor<16x16xf32>
  }
}
