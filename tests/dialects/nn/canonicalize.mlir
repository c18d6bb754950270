// RUN: dist-opt %s --split-input-file --canonicalize | FileCheck %s

// Transposes fold into the equation.
// CHECK-NOT: nn.transpose
// CHECK: nn.dot "ab,cb->ca"
// CHECK-NOT: nn.transpose
func.func @main() {
  %x = nn.input "x" : tensor<4x3xf32>
  %w = nn.input "w" : tensor<2x3xf32>
  %wt = nn.transpose %w [1, 0] : tensor<2x3xf32> -> tensor<3x2xf32>
  %y = nn.dot "ij,jk->ik" %x, %wt : tensor<4x3xf32>, tensor<3x2xf32> -> tensor<4x2xf32>
  %yt = nn.transpose %y [1, 0] : tensor<4x2xf32> -> tensor<2x4xf32>
  nn.output "y" %yt : tensor<2x4xf32>
  return
}

// -----
// CHECK: %[[SUM:.*]] = nn.fill 6 : tensor<i64>
// CHECK: nn.output "sum" %[[SUM]]
func.func @main() {
  %list = nn.constant dense<[1, 2, 3]> : tensor<3xi64>
  %sum = nn.reduce sum %list over [0] : tensor<3xi64> -> tensor<i64>
  nn.output "sum" %sum : tensor<i64>
  return
}

// -----
// What a rank with an empty shard contributes to a maximum.
// CHECK: nn.fill 0xFFF0000000000000 : tensor<3xf32>
func.func @main() {
  %x = nn.input "x" : tensor<0x3xf32>
  %max = nn.reduce max %x over [0] : tensor<0x3xf32> -> tensor<3xf32>
  nn.output "max" %max : tensor<3xf32>
  return
}
