// DEFINE: %{train} = dist-opt %s --differentiate-loss --expand-gradients --propagate-shardings --attach-optimizer
// RUN: dist-opt %s --differentiate-loss | FileCheck %s --check-prefix=ASK --implicit-check-not=nn.gradient
// RUN: %{train} | FileCheck %s --implicit-check-not=nn.optimizer_state --implicit-check-not=nn.minimize
// RUN: %{train} --add-evaluation | FileCheck %s --check-prefix=EVAL

// Only "w" is trained.
// ASK: %[[W:.*]] = nn.parameter "w"
// ASK: nn.metric "loss"
// ASK: %[[DW:.*]] = nn.grad %{{.*}} wrt %[[W]] :
// ASK: nn.gradient %[[DW]] of %[[W]]

// CHECK: %[[W:.*]] = nn.parameter "w"
// CHECK: nn.metric "grad_norm" %{{.*}} training
// CHECK: nn.optimizer_state "optimizer.step"
// CHECK: nn.metric "lr" %{{.*}} training
// CHECK: nn.optimizer_state "w.moment1_0" {dist.sharding = #dist.sharding<#mesh, [tp]>}
// CHECK: nn.optimizer_state "w.moment2_0" {dist.sharding = #dist.sharding<#mesh, [tp]>}
// CHECK: nn.assign %[[W]] =

// EVAL-LABEL: func.func @eval
// EVAL-NOT: {{nn.assign|nn.optimizer_state|training}}
// EVAL: nn.metric "loss"
// EVAL-NEXT: return
func.func @main() {
  %w = nn.parameter "w" {dist.sharding = #dist.sharding<#dist.mesh<tp=2>, [tp]>} : tensor<4xf32>
  %frozen = nn.parameter "frozen" frozen : tensor<4xf32>
  %unused = nn.parameter "unused" : tensor<4xf32>
  %stopped = nn.parameter "stopped" : tensor<4xf32>
  %constant = nn.stop_gradient %stopped : tensor<4xf32>
  %scale = nn.add %frozen, %constant : tensor<4xf32>
  %y = nn.mul %w, %scale : tensor<4xf32>
  %loss = nn.reduce sum %y over [0] : tensor<4xf32> -> tensor<f32>
  nn.minimize %loss "adamw { lr: 0.1 } clip_norm: 1" : tensor<f32>
  return
}
