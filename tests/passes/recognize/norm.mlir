// RUN: dist-opt %s --split-input-file --recognize | FileCheck %s

!t = tensor<8x8xf32>
!row = tensor<8xf32>

// CHECK-LABEL: @main
// CHECK-NEXT: %[[X:.*]] = nn.input
// CHECK-NEXT: %[[Y:.*]] = nn.rms_norm %[[X]] from 1 epsilon 2.500000e-01
// CHECK-NEXT: nn.output "rms" %[[Y]]
func.func @main() {
  %x = nn.input "x" : !t
  %square = nn.mul %x, %x : !t
  %mean_sum = nn.reduce sum %square over [1] : !t -> !row
  %mean_count = nn.fill 8.0 : !row
  %mean = nn.div %mean_sum, %mean_count : !row
  %epsilon = nn.fill 0.25 : !row
  %0 = nn.add %mean, %epsilon : !row
  %1 = nn.rsqrt %0 : !row
  %2 = nn.broadcast %1 [0] : !row -> !t
  %y = nn.mul %2, %x : !t
  nn.output "rms" %y : !t
  return
}

// -----

!t = tensor<8x8xf32>
!row = tensor<8xf32>

// Names keep the two subtractions apart.
// CHECK-LABEL: @main
// CHECK-NEXT: %[[X:.*]] = nn.input
// CHECK-NEXT: nn.input
// CHECK-NEXT: %[[Y:.*]] = nn.layer_norm %[[X]] from 1 epsilon 2.500000e-01
// CHECK-NEXT: nn.output "layer" %[[Y]]
func.func @main() {
  %x = nn.input "x" : !t
  %z = nn.input "z" : !t
  %mean_sum = nn.reduce sum %x over [1] : !t -> !row
  %mean_count = nn.fill 8.0 : !row
  %mean = nn.div %mean_sum, %mean_count : !row
  %0 = nn.broadcast %mean [0] : !row -> !t
  %1 = nn.sub %x, %0 {nn.name = "sub"} : !t
  %2 = nn.sub %x, %0 {nn.name = "sub_1"} : !t
  %square = nn.mul %1, %1 : !t
  %variance_sum = nn.reduce sum %square over [1] : !t -> !row
  %variance_count = nn.fill 8.0 : !row
  %variance = nn.div %variance_sum, %variance_count : !row
  %epsilon = nn.fill 0.25 : !row
  %3 = nn.add %variance, %epsilon : !row
  %4 = nn.sqrt %3 : !row
  %5 = nn.broadcast %4 [0] : !row -> !t
  %y = nn.div %2, %5 : !t
  nn.output "layer" %y : !t
  return
}

// -----

!t = tensor<8x8xf32>
!row = tensor<8xf32>

// CHECK-LABEL: @main
// CHECK-NOT: nn.rms_norm
// CHECK: nn.output "unbiased"
func.func @main() {
  %x = nn.input "x" : !t
  %square = nn.mul %x, %x : !t
  %mean_sum = nn.reduce sum %square over [1] : !t -> !row
  %mean_count = nn.fill 7.0 : !row
  %mean = nn.div %mean_sum, %mean_count : !row
  %epsilon = nn.fill 0.25 : !row
  %0 = nn.add %mean, %epsilon : !row
  %1 = nn.rsqrt %0 : !row
  %2 = nn.broadcast %1 [0] : !row -> !t
  %y = nn.mul %2, %x : !t
  nn.output "unbiased" %y : !t
  return
}

// -----

!t = tensor<8x8xf32>
!row = tensor<8xf32>

// CHECK-LABEL: @main
// CHECK-NOT: nn.rms_norm
// CHECK: nn.output "columns_scale_rows"
func.func @main() {
  %x = nn.input "x" : !t
  %square = nn.mul %x, %x : !t
  %mean_sum = nn.reduce sum %square over [0] : !t -> !row
  %mean_count = nn.fill 8.0 : !row
  %mean = nn.div %mean_sum, %mean_count : !row
  %epsilon = nn.fill 0.25 : !row
  %0 = nn.add %mean, %epsilon : !row
  %1 = nn.rsqrt %0 : !row
  %2 = nn.broadcast %1 [0] : !row -> !t
  %y = nn.mul %2, %x : !t
  nn.output "columns_scale_rows" %y : !t
  return
}

// -----

!t = tensor<8x8xf32>
!row = tensor<8xf32>

// CHECK-LABEL: @main
// CHECK-NOT: nn.layer_norm
// CHECK: nn.output "other_mean"
func.func @main() {
  %x = nn.input "x" : !t
  %z = nn.input "z" : !t
  %mean_sum = nn.reduce sum %z over [1] : !t -> !row
  %mean_count = nn.fill 8.0 : !row
  %mean = nn.div %mean_sum, %mean_count : !row
  %0 = nn.broadcast %mean [0] : !row -> !t
  %1 = nn.sub %x, %0 {nn.name = "sub"} : !t
  %2 = nn.sub %x, %0 {nn.name = "sub_1"} : !t
  %square = nn.mul %1, %1 : !t
  %variance_sum = nn.reduce sum %square over [1] : !t -> !row
  %variance_count = nn.fill 8.0 : !row
  %variance = nn.div %variance_sum, %variance_count : !row
  %epsilon = nn.fill 0.25 : !row
  %3 = nn.add %variance, %epsilon : !row
  %4 = nn.sqrt %3 : !row
  %5 = nn.broadcast %4 [0] : !row -> !t
  %y = nn.div %2, %5 : !t
  nn.output "other_mean" %y : !t
  return
}
