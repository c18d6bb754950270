// RUN: dist-opt %s --propagate-shardings --insert-reshards --verify-shardings | FileCheck %s --implicit-check-not=dist.reshard
// RUN: not dist-opt %s --propagate-shardings --verify-shardings 2>&1 | FileCheck %s --check-prefix=UNFIT
// RUN: not dist-opt %s --insert-reshards 2>&1 | FileCheck %s --check-prefix=EARLY

// The batch keeps its axis, so the weight is gathered; the sum is reduced before the relu.
// CHECK: %[[W:.*]] = dist.reshard %{{.*}} : tensor<4x4xf32> to #dist.sharding<#mesh, [_, _]>
// CHECK: nn.dot "bi,oi->bo" %{{.*}}, %[[W]] {{.*}}[dp, _]>
// CHECK: %[[SUM:.*]] = dist.reshard %{{.*}} : tensor<f32> to #dist.sharding<#mesh, []>
// CHECK: nn.relu %[[SUM]]

// UNFIT: 'nn.dot' op cannot run on the pieces that ranks hold
// EARLY: has no sharding; run --propagate-shardings first
#mesh = #dist.mesh<dp=2>
func.func @main() {
  %x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [dp]>} : tensor<64x4xf32>
  %w = nn.parameter "w" {dist.sharding = #dist.sharding<#mesh, [dp]>} : tensor<4x4xf32>
  %y = nn.dot "bi,oi->bo" %x, %w : tensor<64x4xf32>, tensor<4x4xf32> -> tensor<64x4xf32>
  %sum = nn.reduce sum %y over [0, 1] : tensor<64x4xf32> -> tensor<f32>
  %positive = nn.relu %sum : tensor<f32>
  nn.output "positive" %positive : tensor<f32>
  return
}
