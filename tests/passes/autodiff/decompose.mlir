// RUN: dist-opt %s --expand-gradients --cse --decompose --cse --cse | FileCheck %s --implicit-check-not=nn.exp --implicit-check-not=nn.softmax --implicit-check-not=nn.dot

// The derivative shares the forward pass's softmax: one exponential, and two products forward and
// four backward.
// CHECK: nn.dot
// CHECK: nn.exp
// CHECK-COUNT-5: nn.dot
func.func @main() {
  %q = nn.input "q" : tensor<5x4xf32>
  %k = nn.input "k" : tensor<5x4xf32>
  %v = nn.input "v" : tensor<5x4xf32>
  %y = nn.attention %q, %k, %v scale 0.5 causal
      : tensor<5x4xf32>, tensor<5x4xf32>, tensor<5x4xf32> -> tensor<5x4xf32>
  %dq, %dk, %dv = nn.grad %y : tensor<5x4xf32> wrt %q, %k, %v
      : tensor<5x4xf32>, tensor<5x4xf32>, tensor<5x4xf32>
  nn.output "y" %y : tensor<5x4xf32>
  nn.output "dq" %dq : tensor<5x4xf32>
  nn.output "dk" %dk : tensor<5x4xf32>
  nn.output "dv" %dv : tensor<5x4xf32>
  return
}
