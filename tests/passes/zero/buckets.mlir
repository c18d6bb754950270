// DEFINE: %{pack} = dist-opt %s --apply-plan --differentiate-loss --expand-gradients \
// DEFINE:   --propagate-shardings --pack-state
// RUN: %{pack} | FileCheck %s --implicit-check-not=nn.parameter
// RUN: %{pack} --attach-optimizer --propagate-shardings --insert-reshards --lower-reshards --cse \
// RUN:   --rematerialize | FileCheck %s --check-prefix=AGAIN --implicit-check-not=all_gather

// The block of "a" is padded to 8 elements, and ranks 0 and 2 hold the first half of their rows.
// CHECK: %[[BUCKET:.*]] = nn.parameter "bucket.0" {dist.members = [{{.*}}label = "a", position = 0
// CHECK-SAME: label = "b", position = 8
// CHECK-SAME: dist.sharding = #dist.sharding<#mesh, [tp, dp]>} : tensor<2x12xf32>
// CHECK: dist.unpack %[[WHOLE:.*]] at 0 : tensor<2x12xf32> -> tensor<3x4xf32>
// CHECK: dist.unpack %[[WHOLE]] at 8 : tensor<2x12xf32> -> tensor<4x2xf32>
// CHECK: dist.pack %{{.*}}, %{{.*}} at [0, 8] : {{.*}} to #dist.sharding<#mesh, [tp, _], partial sum dp>
// CHECK: nn.gradient %{{.*}} of %[[BUCKET]]

// The derivative of the product takes the tanh from a copy, which starts from the layer's input.
// AGAIN: %[[X:.*]] = nn.input "x"
// AGAIN: dist.all_gather
// AGAIN: nn.tanh
// AGAIN: %[[COPY:.*]] = dist.again %[[X]]
// AGAIN: nn.dot "bi,ih->bh" %[[COPY]]
// AGAIN: nn.tanh
// AGAIN: dist.reduce_scatter
#mesh = #dist.mesh<tp=2, dp=2>
module attributes {dist.mesh = #mesh, nn.zero = "stage: 3 bucket_mib: 1", nn.recompute = ["mlp"]} {
func.func @main() {
  %x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [dp]>} : tensor<8x3xf32>
  %a = nn.parameter "a" {dist.sharding = #dist.sharding<#mesh, [_, tp]>} : tensor<3x4xf32>
  %b = nn.parameter "b" {dist.sharding = #dist.sharding<#mesh, [tp]>} : tensor<4x2xf32>
  %z = nn.dot "bi,ih->bh" %x, %a : tensor<8x3xf32>, tensor<3x4xf32> -> tensor<8x4xf32>
      loc(fused<{scopes = ["mlp"], classes = ["Mlp"]}>["first"])
  %h = nn.tanh %z : tensor<8x4xf32>
  %y = nn.dot "bh,ho->bo" %h, %b : tensor<8x4xf32>, tensor<4x2xf32> -> tensor<8x2xf32>
      loc(fused<{scopes = ["mlp"], classes = ["Mlp"]}>["second"])
  %loss = nn.reduce sum %y over [0, 1] : tensor<8x2xf32> -> tensor<f32>
  nn.minimize %loss "sgd { lr: 0.1 }" : tensor<f32>
  return
}
}
