// A convolution and its gradients need one all-reduce when they are split by batch or by either
// channel, none by group, and in space also a row from each neighbour.

// DEFINE: %{lower} = dist-opt --expand-gradients --canonicalize --cse --propagate-shardings \
// DEFINE:   --insert-reshards --lower-reshards --cse --partition --canonicalize --cse \
// DEFINE:   | FileCheck %s --implicit-check-not=exec.start --check-prefix

// RUN: sed 's/X_SPEC/a, _, _, _/; s/W_SPEC/_, _, _, _/; s/INPUTS/6/' %s | %{lower} BATCH
// BATCH: %[[DW:.*]] = nn.conv_weight {{.*}} : tensor<2x6x8x8xf32>, tensor<2x6x8x8xf32> ->
// BATCH-NEXT: exec.start all_reduce %[[DW]] counts [324]

// RUN: sed 's/X_SPEC/_, _, _, _/; s/W_SPEC/a, _, _, _/; s/INPUTS/6/' %s | %{lower} OUT
// OUT: %[[DX:.*]] = nn.conv_transpose {{.*}} : tensor<4x3x8x8xf32>, tensor<3x6x3x3xf32> ->
// OUT-NEXT: exec.start all_reduce %[[DX]] counts [1536]

// RUN: sed 's/X_SPEC/_, a, _, _/; s/W_SPEC/_, a, _, _/; s/INPUTS/6/' %s | %{lower} IN
// IN: %[[Y:.*]] = nn.conv {{.*}} : tensor<4x3x8x8xf32>, tensor<6x3x3x3xf32> ->
// IN-NEXT: exec.start all_reduce %[[Y]] counts [1536]

// RUN: sed 's/X_SPEC/_, a, _, _/; s/W_SPEC/a, _, _, _/; s/INPUTS/1/' %s | %{lower} GROUP
// GROUP: nn.conv {{.*}} : tensor<4x3x8x8xf32>, tensor<3x1x3x3xf32> -> tensor<4x3x8x8xf32>

// RUN: sed 's/X_SPEC/_, _, a, _/; s/W_SPEC/_, _, _, _/; s/INPUTS/6/' %s | %{lower} SPACE
// SPACE: exec.rank_class [0]
// SPACE: exec.start send_recv {{.*}} : tensor<192xf32> -> tensor<192xf32>
// SPACE: nn.conv {{.*}} padding [1, 1] : tensor<4x6x5x8xf32>, {{.*}} -> tensor<4x6x4x8xf32>
// SPACE: exec.start send_recv {{.*}} : tensor<192xf32> -> tensor<192xf32>
// SPACE: nn.conv_transpose {{.*}} padding [1, 1] : tensor<4x6x5x8xf32>
// SPACE: exec.start all_reduce {{.*}} counts [324]
// SPACE: exec.rank_class [1]
// SPACE: exec.start send_recv {{.*}} : tensor<192xf32> -> tensor<192xf32>
// SPACE: nn.conv {{.*}} padding [0, 1] : tensor<4x6x5x8xf32>, {{.*}} -> tensor<4x6x4x8xf32>
// SPACE: exec.start send_recv {{.*}} : tensor<192xf32> -> tensor<192xf32>
// SPACE: nn.conv_transpose {{.*}} padding [2, 1] : tensor<4x6x5x8xf32>
// SPACE: exec.start all_reduce {{.*}} counts [324]

#mesh = #dist.mesh<a=2>
!x = tensor<4x6x8x8xf32>
!w = tensor<6xINPUTSx3x3xf32>

func.func @main() {
  %x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [X_SPEC]>} : !x
  %w = nn.parameter "w" {dist.sharding = #dist.sharding<#mesh, [W_SPEC]>} : !w
  %y = nn.conv %x, %w strides [1, 1] dilations [1, 1] padding [1, 1] : !x, !w -> !x
  %z = nn.tanh %y : !x
  %dx, %dw = nn.grad %z : !x wrt %x, %w : !x, !w
  nn.output "z" %z : !x
  nn.output "dx" %dx : !x
  nn.output "dw" %dw : !w
  return
}
