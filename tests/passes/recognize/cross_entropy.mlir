// RUN: dist-opt %s --split-input-file --recognize | FileCheck %s

!t = tensor<8x8xf32>
!row = tensor<8xf32>
!labels = tensor<8xi64>

// CHECK-LABEL: @main
// CHECK-NEXT: %[[X:.*]] = nn.input
// CHECK-NEXT: %[[Y:.*]] = nn.input
// CHECK-NEXT: %[[LOSS:.*]] = nn.cross_entropy %[[X]], %[[Y]] ignore -100
// CHECK-NEXT: nn.output "loss" %[[LOSS]]
func.func @main() {
  %x = nn.input "x" : !t
  %y = nn.input "y" : !labels
  %ignore = nn.fill -100 : !labels
  %first = nn.fill 0 : !labels
  %instead = nn.fill 0.0 : !row
  %ignored = nn.compare eq %y, %ignore : !labels
  %safe = nn.select %ignored, %first, %y : !labels
  %0 = nn.log_softmax %x along 1 : !t
  %1 = nn.gather %0[%safe] along 1 {batch_dims = 1} : !t, !labels -> !row
  %2 = nn.neg %1 : !row
  %loss = nn.select %ignored, %instead, %2 : !row
  nn.output "loss" %loss : !row
  return
}

// -----

!t = tensor<8x8xf32>
!row = tensor<8xf32>
!labels = tensor<8xi64>

// An ignored token that has a loss keeps its select.
// CHECK-LABEL: @main
// CHECK: nn.cross_entropy %{{[0-9]+}}, %{{[0-9]+}} :
// CHECK-NEXT: nn.select
// CHECK-NEXT: nn.output "penalty"
func.func @main() {
  %x = nn.input "x" : !t
  %y = nn.input "y" : !labels
  %ignore = nn.fill -100 : !labels
  %first = nn.fill 0 : !labels
  %instead = nn.fill 1.0 : !row
  %ignored = nn.compare eq %y, %ignore : !labels
  %safe = nn.select %ignored, %first, %y : !labels
  %0 = nn.log_softmax %x along 1 : !t
  %1 = nn.gather %0[%safe] along 1 {batch_dims = 1} : !t, !labels -> !row
  %2 = nn.neg %1 : !row
  %loss = nn.select %ignored, %instead, %2 : !row
  nn.output "penalty" %loss : !row
  return
}

// -----

!t = tensor<8x8xf32>
!row = tensor<8xf32>
!labels = tensor<8xi64>

// CHECK-LABEL: @main
// CHECK-NOT: nn.cross_entropy
// CHECK: nn.output "over_batch"
func.func @main() {
  %x = nn.input "x" : !t
  %y = nn.input "y" : !labels
  %ignore = nn.fill -100 : !labels
  %first = nn.fill 0 : !labels
  %instead = nn.fill 0.0 : !row
  %ignored = nn.compare eq %y, %ignore : !labels
  %safe = nn.select %ignored, %first, %y : !labels
  %0 = nn.log_softmax %x along 0 : !t
  %1 = nn.gather %0[%safe] along 1 {batch_dims = 1} : !t, !labels -> !row
  %2 = nn.neg %1 : !row
  %loss = nn.select %ignored, %instead, %2 : !row
  nn.output "over_batch" %loss : !row
  return
}
