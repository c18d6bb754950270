// RUN: dist-opt %s --split-input-file --verify-diagnostics --expand-gradients --canonicalize | FileCheck %s

// Only what was asked for is built, and an input that the output does not reach may get zeros.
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
  %dw, %du = nn.grad %y seed %seed : tensor<4x2xf32> wrt %w, %unused {allow_unused} : tensor<3x2xf32>, tensor<2xf32>
  nn.output "dw" %dw : tensor<3x2xf32>
  nn.output "du" %du : tensor<2xf32>
  return
}

// -----
// Nothing flows through a derivative that is taken without a graph.
// CHECK-LABEL: func.func @main
// CHECK: %[[X:.*]] = nn.input "x"
// CHECK: %[[COS:.*]] = nn.cos %[[X]]
// CHECK: %[[CUT:.*]] = nn.stop_gradient %[[COS]]
// CHECK-NEXT: nn.output "second" %[[CUT]]
func.func @main() {
  %x = nn.input "x" : tensor<4xf32>
  %y = nn.sin %x : tensor<4xf32>
  %first = nn.grad %y : tensor<4xf32> wrt %x {create_graph = false} : tensor<4xf32>
  %z = nn.mul %first, %x : tensor<4xf32>
  %second = nn.grad %z : tensor<4xf32> wrt %x : tensor<4xf32>
  nn.output "second" %second : tensor<4xf32>
  return
}

// -----
// A variable is not confused with an equal value, though the orders are simplified in between.
// CHECK-LABEL: func.func @main
// CHECK: %[[ONE:.*]] = nn.fill 1.0
// CHECK: nn.output "mixed" %[[ONE]]
func.func @main() {
  %x = nn.input "x" : tensor<4xf32>
  %a = nn.tanh %x : tensor<4xf32>
  %b = nn.tanh %x : tensor<4xf32>
  %y = nn.mul %a, %b : tensor<4xf32>
  %da = nn.grad %y : tensor<4xf32> wrt %a : tensor<4xf32>
  %mixed = nn.grad %da : tensor<4xf32> wrt %b : tensor<4xf32>
  nn.output "mixed" %mixed : tensor<4xf32>
  return
}

// -----
// Forward mode through a product is a product, with nothing left of the reverse rule.
// CHECK-LABEL: func.func @main
// CHECK: %[[W:.*]] = nn.input "w"
// CHECK-NEXT: %[[V:.*]] = nn.input "v"
// CHECK-NEXT: %[[DY:.*]] = nn.dot "ab,bc->ac" %[[V]], %[[W]]
// CHECK-NEXT: nn.output "dy" %[[DY]]
func.func @main() {
  %x = nn.input "x" : tensor<4x3xf32>
  %w = nn.input "w" : tensor<3x2xf32>
  %v = nn.input "v" : tensor<4x3xf32>
  %y = nn.dot "bi,io->bo" %x, %w : tensor<4x3xf32>, tensor<3x2xf32> -> tensor<4x2xf32>
  %dy = nn.jvp %y : tensor<4x2xf32> wrt %x along %v : tensor<4x3xf32>
  nn.output "dy" %dy : tensor<4x2xf32>
  return
}

// -----
// A Laplacian in 100 coordinates passes through a product three times: the value, all the tangents
// at once, and the sum of the second derivatives.
// CHECK-LABEL: func.func @main
// CHECK-DAG: nn.dot {{.*}} -> tensor<100x4x8xf32>
// CHECK-DAG: nn.dot {{.*}} -> tensor<4x8xf32>
// CHECK-DAG: nn.dot {{.*}} -> tensor<4x8xf32>
// CHECK-NOT: nn.dot
// CHECK: return
func.func @main() {
  %x = nn.input "x" : tensor<4x100xf32>
  %w = nn.input "w" : tensor<100x8xf32>
  %s = nn.sin %x : tensor<4x100xf32>
  %h = nn.dot "bi,io->bo" %s, %w : tensor<4x100xf32>, tensor<100x8xf32> -> tensor<4x8xf32>
  %y = nn.tanh %h : tensor<4x8xf32>
  %l = nn.laplacian %y : tensor<4x8xf32> wrt %x {batch_dims = 1} : tensor<4x100xf32>
  nn.output "l" %l : tensor<4x8xf32>
  return
}

// -----
func.func @main() {
  // expected-note @+1 {{the input is made here}}
  %x = nn.input "x" : tensor<4xf32>
  %y = nn.stop_gradient %x : tensor<4xf32>
  // expected-error @+1 {{the output does not depend on 'x'}}
  %dx = nn.grad %y : tensor<4xf32> wrt %x : tensor<4xf32>
  return
}

// -----
func.func @main() {
  %x = nn.input "x" : tensor<4xi64>
  %y = nn.convert %x : tensor<4xi64> -> tensor<4xf32>
  // expected-error @+1 {{must be variadic of statically shaped tensor of 16-bit float or bfloat16 type or 32-bit float or 64-bit float}}
  %dx = nn.grad %y : tensor<4xf32> wrt %x : tensor<4xi64>
  return
}

// -----
func.func @main() {
  %x = nn.input "x" : tensor<4x2xf32>
  %y = nn.reduce sum %x over [0] : tensor<4x2xf32> -> tensor<2xf32>
  // expected-error @+1 {{the output's shape [2] and the input's [4, 2] do not start with}}
  %l = nn.laplacian %y : tensor<2xf32> wrt %x {batch_dims = 1} : tensor<4x2xf32>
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
