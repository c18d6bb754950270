// RUN: dist-opt %s --split-input-file --verify-diagnostics --expand-gradients --canonicalize | FileCheck %s

// Only what was asked for is built, and an input that the output does not reach gets zeros.
// CHECK-LABEL: func.func @main
// CHECK: %[[X:.*]] = nn.input "x"
// CHECK: %[[SEED:.*]] = nn.input "seed"
// CHECK-NEXT: %[[DW:.*]] = nn.dot "ab,ac->bc" %[[X]], %[[SEED]]
// CHECK-NEXT: %[[ZERO:.*]] = nn.fill 0.0
// CHECK-NEXT: nn.output "dw" %[[DW]]
// CHECK-NEXT: nn.output "du" %[[ZERO]]
func.func @main() {
  %x = nn.input "x" : tensor<4x3xf32>
  %w = nn.input "w" : tensor<3x2xf32>
  %unused = nn.input "unused" : tensor<2xf32>
  %seed = nn.input "seed" : tensor<4x2xf32>
  %y = nn.dot "bi,io->bo" %x, %w : tensor<4x3xf32>, tensor<3x2xf32> -> tensor<4x2xf32>
  %dw, %du = nn.grad %y seed %seed : tensor<4x2xf32> wrt %w, %unused : tensor<3x2xf32>, tensor<2xf32>
  nn.output "dw" %dw : tensor<3x2xf32>
  nn.output "du" %du : tensor<2xf32>
  return
}

// -----
// The second derivative of a sine.
// CHECK-LABEL: func.func @main
// CHECK: %[[X:.*]] = nn.input "x"
// CHECK-DAG: %[[MINUS_ONE:.*]] = nn.fill -1.0
// CHECK-DAG: %[[SIN:.*]] = nn.sin %[[X]]
// CHECK: %[[SECOND:.*]] = nn.mul %[[MINUS_ONE]], %[[SIN]]
// CHECK: nn.output "second" %[[SECOND]]
func.func @main() {
  %x = nn.input "x" : tensor<4xf32>
  %y = nn.sin %x : tensor<4xf32>
  %first = nn.grad %y : tensor<4xf32> wrt %x : tensor<4xf32>
  %second = nn.grad %first : tensor<4xf32> wrt %x : tensor<4xf32>
  nn.output "second" %second : tensor<4xf32>
  return
}

// -----
#mesh = #dist.mesh<dp=2>
func.func @main() {
  %x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [dp]>} : tensor<4xf32>
  // expected-error @+1 {{'dist.all_gather' op has no derivative}}
  %y = dist.all_gather %x over ["dp"] : tensor<4xf32> to #dist.sharding<#mesh, [_]>
  // expected-note @+1 {{asked for here}}
  %dx = nn.grad %y : tensor<4xf32> wrt %x : tensor<4xf32>
  return
}
