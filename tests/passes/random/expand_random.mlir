// RUN: dist-opt %s --canonicalize --cse | dist-opt | FileCheck %s --check-prefix=KEPT
// RUN: dist-opt %s --expand-random --expand-gradients --canonicalize --cse --propagate-shardings \
// RUN:   --insert-reshards --add-evaluation --partition --canonicalize --cse --lower-dots \
// RUN:   --fuse-kernels | FileCheck %s

// Equal ops are independent, so they are not merged; one that nothing uses goes.
// KEPT: init(#nn.draw<normal 0.000000e+00, 2.000000e-02 stream "shared">)
// KEPT-COUNT-2: nn.dropout %{{.*}} rate 1.000000e-01 :
// KEPT-NOT: nn.random

// The backward pass reads the mask, equal layers share a kernel, and evaluation draws nothing.
// CHECK: exec.tensor optimizer_state "random.step" assigned
// CHECK: module @kernels
// CHECK: nn.threefry
// CHECK-NOT: nn.threefry
func.func @main() {
  %x = nn.input "x" : tensor<32x32xf32>
  %w = nn.parameter "w" init(#nn.draw<normal 0, 0.02 stream "shared">) : tensor<32x32xf32>
  %a = nn.dropout %x rate 0.1 : tensor<32x32xf32>
  %b = nn.dropout %x rate 0.1 : tensor<32x32xf32>
  %unused = nn.random normal : tensor<32x32xf32>
  %h = nn.dot "bi,oi->bo" %a, %w : tensor<32x32xf32>, tensor<32x32xf32> -> tensor<32x32xf32>
  %y = nn.dot "bi,oi->bo" %h, %b : tensor<32x32xf32>, tensor<32x32xf32> -> tensor<32x32xf32>
  %dx = nn.grad %y seed %w : tensor<32x32xf32> wrt %x : tensor<32x32xf32>
  nn.output "dx" %dx : tensor<32x32xf32>
  return
}
