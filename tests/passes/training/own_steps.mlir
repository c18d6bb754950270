// RUN: dist-opt %s --differentiate-loss --expand-gradients --propagate-shardings --attach-optimizer | FileCheck %s --implicit-check-not=nn.optimizer_state --implicit-check-not=nn.assign

// "late" counts its own steps. "idle" keeps its state, which nothing assigns to, and "unused" has none.
// CHECK: %[[COMMON:.*]] = nn.optimizer_state "optimizer.step"
// CHECK: nn.assign %[[COMMON]] =
// CHECK: nn.optimizer_state "idle.moment1_0" {dist.sharding = #dist.sharding<#mesh, [tp]>}
// CHECK: nn.optimizer_state "idle.moment2_0"
// CHECK: nn.optimizer_state "idle.step_0"
// CHECK: %[[OWN:.*]] = nn.optimizer_state "late.step_0"
// CHECK: nn.assign %[[OWN]] =
// CHECK: nn.optimizer_state "late.moment1_0"
// CHECK: nn.assign
// CHECK: nn.optimizer_state "late.moment2_0"
// CHECK-COUNT-2: nn.assign
func.func @main() {
  %late = nn.parameter "late" {nn.own_steps, nn.keeps_state} : tensor<4xf32>
  %idle = nn.parameter "idle" {nn.keeps_state, dist.sharding = #dist.sharding<#dist.mesh<tp=2>, [tp]>} : tensor<4xf32>
  %unused = nn.parameter "unused" {nn.own_steps} : tensor<4xf32>
  %loss = nn.reduce sum %late over [0] : tensor<4xf32> -> tensor<f32>
  nn.minimize %loss "adam { lr: 0.1 }" : tensor<f32>
  return
}
