// RUN: dist-opt %s --split-input-file --recognize | FileCheck %s

!t = tensor<4x8xf32>

// CHECK-LABEL: @main
// CHECK-NEXT: %[[X:.*]] = nn.input
// CHECK-NEXT: %[[Y:.*]] = nn.gelu %[[X]] {nn.name = "act"}
// CHECK-NEXT: nn.output "exact" %[[Y]]
func.func @main() {
  %x = nn.input "x" : !t
  %root = nn.fill 1.41421356 : !t
  %half = nn.fill 0.5 : !t
  %one = nn.fill 1.0 : !t
  %0 = nn.div %x, %root : !t
  %1 = nn.erf %0 : !t
  %2 = nn.add %one, %1 : !t
  %3 = nn.mul %x, %2 : !t
  %y = nn.mul %3, %half {nn.name = "act"} : !t
  nn.output "exact" %y : !t
  return
}

// -----

!t = tensor<4x8xf32>

// CHECK-LABEL: @main
// CHECK-NEXT: %[[X:.*]] = nn.input
// CHECK-NEXT: %[[Y:.*]] = nn.gelu_tanh %[[X]]
// CHECK-NEXT: nn.output "approximate" %[[Y]]
func.func @main() {
  %x = nn.input "x" : !t
  %half = nn.fill 0.5 : !t
  %one = nn.fill 1.0 : !t
  %three = nn.fill 3.0 : !t
  %cubic = nn.fill 0.044715 : !t
  %linear = nn.fill 0.7978845608 : !t
  %0 = nn.pow %x, %three : !t
  %1 = nn.mul %0, %cubic : !t
  %2 = nn.add %x, %1 : !t
  %3 = nn.mul %2, %linear : !t
  %4 = nn.tanh %3 : !t
  %5 = nn.add %4, %one : !t
  %6 = nn.mul %x, %half : !t
  %y = nn.mul %6, %5 : !t
  nn.output "approximate" %y : !t
  return
}

// -----

!t = tensor<4x8xf32>

// CHECK-LABEL: @main
// CHECK-NOT: nn.gelu
// CHECK: nn.output "rounded_root"
func.func @main() {
  %x = nn.input "x" : !t
  %root = nn.fill 1.4142 : !t
  %half = nn.fill 0.5 : !t
  %one = nn.fill 1.0 : !t
  %0 = nn.div %x, %root : !t
  %1 = nn.erf %0 : !t
  %2 = nn.add %one, %1 : !t
  %3 = nn.mul %x, %2 : !t
  %y = nn.mul %3, %half {nn.name = "act"} : !t
  nn.output "rounded_root" %y : !t
  return
}

// -----

!t = tensor<4x8xf32>

// CHECK-LABEL: @main
// CHECK-NOT: nn.gelu
// CHECK: nn.output "other_gated"
func.func @main() {
  %x = nn.input "x" : !t
  %z = nn.input "z" : !t
  %root = nn.fill 1.41421356 : !t
  %half = nn.fill 0.5 : !t
  %one = nn.fill 1.0 : !t
  %0 = nn.div %x, %root : !t
  %1 = nn.erf %0 : !t
  %2 = nn.add %one, %1 : !t
  %3 = nn.mul %z, %2 : !t
  %y = nn.mul %3, %half {nn.name = "act"} : !t
  nn.output "other_gated" %y : !t
  return
}

// -----

!t = tensor<4x8xf32>

// CHECK-LABEL: @main
// CHECK-NOT: nn.gelu
// CHECK: nn.output "other_cubic"
func.func @main() {
  %x = nn.input "x" : !t
  %half = nn.fill 0.5 : !t
  %one = nn.fill 1.0 : !t
  %three = nn.fill 3.0 : !t
  %cubic = nn.fill 0.0447 : !t
  %linear = nn.fill 0.7978845608 : !t
  %0 = nn.pow %x, %three : !t
  %1 = nn.mul %0, %cubic : !t
  %2 = nn.add %x, %1 : !t
  %3 = nn.mul %2, %linear : !t
  %4 = nn.tanh %3 : !t
  %5 = nn.add %4, %one : !t
  %6 = nn.mul %x, %half : !t
  %y = nn.mul %6, %5 : !t
  nn.output "other_cubic" %y : !t
  return
}
