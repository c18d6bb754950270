// RUN: dist-opt %s --split-input-file --expand-gradients --canonicalize --cse | FileCheck %s

// The derivatives of a sine are its cosine, minus itself, and minus its cosine.
// CHECK-LABEL: func.func @main
// CHECK-NEXT: %[[X:.*]] = nn.input "x"
// CHECK-NEXT: %[[SIN:.*]] = nn.sin %[[X]]
// CHECK-NEXT: %[[SECOND:.*]] = nn.neg %[[SIN]]
// CHECK-NEXT: %[[COS:.*]] = nn.cos %[[X]]
// CHECK-NEXT: %[[THIRD:.*]] = nn.neg %[[COS]]
// CHECK-NEXT: nn.output "second" %[[SECOND]]
// CHECK-NEXT: nn.output "third" %[[THIRD]]
func.func @main() {
  %x = nn.input "x" : tensor<4xf32>
  %y = nn.sin %x : tensor<4xf32>
  %first = nn.grad %y : tensor<4xf32> wrt %x : tensor<4xf32>
  %second = nn.grad %first : tensor<4xf32> wrt %x : tensor<4xf32>
  %third = nn.grad %second : tensor<4xf32> wrt %x : tensor<4xf32>
  nn.output "second" %second : tensor<4xf32>
  nn.output "third" %third : tensor<4xf32>
  return
}

// -----
// A double gradient. With y = x w and s the seed, dx = s w^T; the gradient of sum(dx * dx) by w is
// then (dx + dx)^T s, and neither y nor x is left in the graph.
// CHECK-LABEL: func.func @main
// CHECK: %[[W:.*]] = nn.parameter "w"
// CHECK-NEXT: %[[S:.*]] = nn.input "seed"
// CHECK-NEXT: %[[DX:.*]] = nn.dot "ab,cb->ac" %[[S]], %[[W]]
// CHECK-NEXT: %[[TWICE:.*]] = nn.add %[[DX]], %[[DX]]
// CHECK-NEXT: %[[DW:.*]] = nn.dot "ab,ac->cb" %[[S]], %[[TWICE]]
// CHECK-NEXT: nn.output "dw" %[[DW]]
func.func @main() {
  %x = nn.input "x" : tensor<4x3xf64>
  %w = nn.parameter "w" : tensor<3x2xf64>
  %seed = nn.input "seed" : tensor<4x2xf64>
  %y = nn.dot "bi,io->bo" %x, %w : tensor<4x3xf64>, tensor<3x2xf64> -> tensor<4x2xf64>
  %dx = nn.grad %y seed %seed : tensor<4x2xf64> wrt %x : tensor<4x3xf64>
  %penalty = nn.mul %dx, %dx : tensor<4x3xf64>
  %dw = nn.grad %penalty : tensor<4x3xf64> wrt %w : tensor<3x2xf64>
  nn.output "dw" %dw : tensor<3x2xf64>
  return
}

// -----
// A triple gradient. With y = exp(x w), the second derivative by x summed over a sample is a multiple
// of y, and the third, by w, needs that one exponential and no other.
// CHECK-LABEL: func.func @main
// CHECK: nn.exp
// CHECK-NOT: nn.exp
// CHECK-NOT: nn.grad
// CHECK: %[[DW:.*]] = nn.add {{.*}} : tensor<3x2xf32>
// CHECK: nn.output "dw"
func.func @main() {
  %x = nn.input "x" : tensor<4x3xf32>
  %w = nn.parameter "w" : tensor<3x2xf32>
  %h = nn.dot "bi,io->bo" %x, %w : tensor<4x3xf32>, tensor<3x2xf32> -> tensor<4x2xf32>
  %y = nn.exp %h : tensor<4x2xf32>
  %dx = nn.grad %y : tensor<4x2xf32> wrt %x : tensor<4x3xf32>
  %d2x = nn.grad %dx : tensor<4x3xf32> wrt %x : tensor<4x3xf32>
  %dw = nn.grad %d2x : tensor<4x3xf32> wrt %w : tensor<3x2xf32>
  nn.output "dw" %dw : tensor<3x2xf32>
  return
}

// -----
// Past a polynomial's degree nothing is computed.
// CHECK-LABEL: func.func @main
// CHECK-NEXT: nn.input "x"
// CHECK-NEXT: %[[ZERO:.*]] = nn.fill 0.0
// CHECK-NEXT: nn.output "third" %[[ZERO]]
func.func @main() {
  %x = nn.input "x" : tensor<4xf32>
  %y = nn.mul %x, %x : tensor<4xf32>
  %first = nn.grad %y : tensor<4xf32> wrt %x : tensor<4xf32>
  %second = nn.grad %first : tensor<4xf32> wrt %x : tensor<4xf32>
  %third = nn.grad %second : tensor<4xf32> wrt %x : tensor<4xf32>
  nn.output "third" %third : tensor<4xf32>
  return
}
