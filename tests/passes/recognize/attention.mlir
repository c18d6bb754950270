// RUN: dist-opt %s --split-input-file --recognize | FileCheck %s

!t = tensor<2x6x4xf32>
!scores = tensor<2x6x6xf32>
!positions = tensor<2x6x6xi64>

// CHECK-LABEL: @main
// CHECK-NEXT: %[[Q:.*]] = nn.input
// CHECK-NEXT: %[[K:.*]] = nn.input
// CHECK-NEXT: %[[V:.*]] = nn.input
// CHECK-NEXT: %[[Y:.*]] = nn.attention %[[Q]], %[[K]], %[[V]] scale 5.000000e-01 causal zero_nans
// CHECK-NEXT: nn.output "causal" %[[Y]]
func.func @main() {
  %q = nn.input "q" : !t
  %k = nn.input "k" : !t
  %v = nn.input "v" : !t
  %iota = nn.iota : tensor<6xi64>
  %row = nn.broadcast %iota [1] : tensor<6xi64> -> !positions
  %column = nn.broadcast %iota [2] : tensor<6xi64> -> !positions
  %visible = nn.compare le %column, %row : !positions
  %hidden = nn.fill -3.4028235e38 : !scores
  %half = nn.fill 0.5 : !t
  %0 = nn.mul %q, %half : !t
  %1 = nn.dot "bkd,bqd->bqk" %k, %0 : !t, !t -> !scores
  %zero = nn.fill 0.0 : !scores
  %mask = nn.select %visible, %zero, %hidden : !scores
  %2 = nn.add %1, %mask : !scores
  %3 = nn.softmax %2 along 2 : !scores
  %nan = nn.compare ne %3, %3 : !scores
  %4 = nn.select %nan, %zero, %3 : !scores
  %y = nn.dot "bqk,bke->bqe" %4, %v : !scores, !t -> !t
  nn.output "causal" %y : !t
  return
}

// -----

!t = tensor<2x6x4xf32>
!scores = tensor<2x6x6xf32>
!positions = tensor<2x6x6xi64>

// CHECK-LABEL: @main
// CHECK-NEXT: %[[Q:.*]] = nn.input
// CHECK-NEXT: %[[K:.*]] = nn.input
// CHECK-NEXT: %[[V:.*]] = nn.input
// CHECK-NEXT: %[[Y:.*]] = nn.attention %[[Q]], %[[K]], %[[V]] scale 5.000000e-01 causal :
// CHECK-NEXT: nn.output "masked_fill" %[[Y]]
func.func @main() {
  %q = nn.input "q" : !t
  %k = nn.input "k" : !t
  %v = nn.input "v" : !t
  %iota = nn.iota : tensor<6xi64>
  %row = nn.broadcast %iota [1] : tensor<6xi64> -> !positions
  %column = nn.broadcast %iota [2] : tensor<6xi64> -> !positions
  %visible = nn.compare gt %column, %row : !positions
  %hidden = nn.fill -3.4028235e38 : !scores
  %half = nn.fill 0.5 : !t
  %0 = nn.mul %q, %half : !t
  %1 = nn.dot "bkd,bqd->bqk" %k, %0 : !t, !t -> !scores
  %2 = nn.select %visible, %hidden, %1 : !scores
  %3 = nn.softmax %2 along 2 : !scores
  %y = nn.dot "bqk,bke->bqe" %3, %v : !scores, !t -> !t
  nn.output "masked_fill" %y : !t
  return
}

// -----

!t = tensor<2x6x4xf32>
!scores = tensor<2x6x6xf32>
!positions = tensor<2x6x6xi64>

// A query that does not see itself is not causal.
// CHECK-LABEL: @main
// CHECK: nn.attention %{{.*}}, %{{.*}}, %{{.*}}, %{{.*}} scale 5.000000e-01 :
// CHECK-NEXT: nn.output "strict"
func.func @main() {
  %q = nn.input "q" : !t
  %k = nn.input "k" : !t
  %v = nn.input "v" : !t
  %iota = nn.iota : tensor<6xi64>
  %row = nn.broadcast %iota [1] : tensor<6xi64> -> !positions
  %column = nn.broadcast %iota [2] : tensor<6xi64> -> !positions
  %visible = nn.compare lt %column, %row : !positions
  %hidden = nn.fill -3.4028235e38 : !scores
  %half = nn.fill 0.5 : !t
  %0 = nn.mul %q, %half : !t
  %1 = nn.dot "bkd,bqd->bqk" %k, %0 : !t, !t -> !scores
  %zero = nn.fill 0.0 : !scores
  %mask = nn.select %visible, %zero, %hidden : !scores
  %2 = nn.add %1, %mask : !scores
  %3 = nn.softmax %2 along 2 : !scores
  %y = nn.dot "bqk,bke->bqe" %3, %v : !scores, !t -> !t
  nn.output "strict" %y : !t
  return
}

// -----

!t = tensor<2x6x4xf32>
!scores = tensor<2x6x6xf32>
!positions = tensor<2x6x6xi64>

// Nor is one that may see a later key with a high score.
// CHECK-LABEL: @main
// CHECK: nn.attention %{{.*}}, %{{.*}}, %{{.*}}, %{{.*}} scale 5.000000e-01 :
// CHECK-NEXT: nn.output "leaky"
func.func @main() {
  %q = nn.input "q" : !t
  %k = nn.input "k" : !t
  %v = nn.input "v" : !t
  %iota = nn.iota : tensor<6xi64>
  %row = nn.broadcast %iota [1] : tensor<6xi64> -> !positions
  %column = nn.broadcast %iota [2] : tensor<6xi64> -> !positions
  %visible = nn.compare le %column, %row : !positions
  %hidden = nn.fill -100.0 : !scores
  %half = nn.fill 0.5 : !t
  %0 = nn.mul %q, %half : !t
  %1 = nn.dot "bkd,bqd->bqk" %k, %0 : !t, !t -> !scores
  %zero = nn.fill 0.0 : !scores
  %mask = nn.select %visible, %zero, %hidden : !scores
  %2 = nn.add %1, %mask : !scores
  %3 = nn.softmax %2 along 2 : !scores
  %y = nn.dot "bqk,bke->bqe" %3, %v : !scores, !t -> !t
  nn.output "leaky" %y : !t
  return
}

// -----

!t = tensor<2x6x4xf32>
!scores = tensor<2x6x6xf32>
!positions = tensor<2x6x6xi64>

// CHECK-LABEL: @main
// CHECK-NOT: nn.attention
// CHECK: nn.output "earlier_hidden"
func.func @main() {
  %q = nn.input "q" : !t
  %k = nn.input "k" : !t
  %v = nn.input "v" : !t
  %iota = nn.iota : tensor<6xi64>
  %row = nn.broadcast %iota [1] : tensor<6xi64> -> !positions
  %column = nn.broadcast %iota [2] : tensor<6xi64> -> !positions
  %visible = nn.compare le %column, %row : !positions
  %hidden = nn.fill -3.4028235e38 : !scores
  %half = nn.fill 0.5 : !t
  %0 = nn.mul %q, %half : !t
  %1 = nn.dot "bkd,bqd->bqk" %k, %0 : !t, !t -> !scores
  %2 = nn.select %visible, %hidden, %1 : !scores
  %3 = nn.softmax %2 along 2 : !scores
  %y = nn.dot "bqk,bke->bqe" %3, %v : !scores, !t -> !t
  nn.output "earlier_hidden" %y : !t
  return
}

// -----

!t = tensor<2x6x4xf32>
!scores = tensor<2x6x6xf32>
!positions = tensor<2x6x6xi64>

// CHECK-LABEL: @main
// CHECK-NOT: nn.attention
// CHECK: nn.output "over_queries"
func.func @main() {
  %q = nn.input "q" : !t
  %k = nn.input "k" : !t
  %v = nn.input "v" : !t
  %iota = nn.iota : tensor<6xi64>
  %row = nn.broadcast %iota [1] : tensor<6xi64> -> !positions
  %column = nn.broadcast %iota [2] : tensor<6xi64> -> !positions
  %visible = nn.compare le %column, %row : !positions
  %hidden = nn.fill -3.4028235e38 : !scores
  %half = nn.fill 0.5 : !t
  %0 = nn.mul %q, %half : !t
  %1 = nn.dot "bkd,bqd->bqk" %k, %0 : !t, !t -> !scores
  %zero = nn.fill 0.0 : !scores
  %mask = nn.select %visible, %zero, %hidden : !scores
  %2 = nn.add %1, %mask : !scores
  %3 = nn.softmax %2 along 1 : !scores
  %y = nn.dot "bqk,bke->bqe" %3, %v : !scores, !t -> !t
  nn.output "over_queries" %y : !t
  return
}

// -----


// CHECK-LABEL: @main
// CHECK: %[[X:.*]] = nn.input
// CHECK-NEXT: %[[Y:.*]] = nn.transpose %[[X]] [0, 1, 3, 2]
// CHECK-NEXT: nn.output "merged_batch" %[[Y]]
// CHECK: nn.reshape
// CHECK: nn.output "merged_rows"
func.func @main() {
  %x = nn.input "x" : tensor<2x3x4x5xf32>
  %0 = nn.reshape %x : tensor<2x3x4x5xf32> -> tensor<6x4x5xf32>
  %1 = nn.transpose %0 [0, 2, 1] : tensor<6x4x5xf32> -> tensor<6x5x4xf32>
  %2 = nn.reshape %1 : tensor<6x5x4xf32> -> tensor<2x3x5x4xf32>
  nn.output "merged_batch" %2 : tensor<2x3x5x4xf32>
  %3 = nn.reshape %x : tensor<2x3x4x5xf32> -> tensor<2x12x5xf32>
  %4 = nn.transpose %3 [0, 2, 1] : tensor<2x12x5xf32> -> tensor<2x5x12xf32>
  %5 = nn.reshape %4 : tensor<2x5x12xf32> -> tensor<2x3x5x4xf32>
  nn.output "merged_rows" %5 : tensor<2x3x5x4xf32>
  return
}

// -----


// CHECK-LABEL: @main
// CHECK: %[[ALL:.*]] = nn.fill 1 : tensor<6xi1>
// CHECK: %[[SOME:.*]] = nn.compare gt
// CHECK: nn.output "all" %[[ALL]]
// CHECK: nn.output "some" %[[SOME]]
func.func @main() {
  %iota = nn.iota : tensor<6xi64>
  %zero = nn.fill 0 : tensor<6xi64>
  %all = nn.compare ge %iota, %zero : tensor<6xi64>
  %some = nn.compare gt %iota, %zero : tensor<6xi64>
  nn.output "all" %all : tensor<6xi1>
  nn.output "some" %some : tensor<6xi1>
  return
}
