// RUN: dist-opt %s --split-input-file --verify-diagnostics --fuse-kernels | FileCheck %s --implicit-check-not=exec.launch

// A softmax is one kernel, and two alike share its code.
// CHECK: %[[X:.*]] = nn.input "x"
// CHECK: exec.launch @kernels::@kernel0(%[[X]]) : (tensor<8x64xf32>) -> tensor<8x64xf32>
// CHECK: exec.launch @kernels::@kernel0(
// CHECK: func.func @kernel0
// CHECK-NOT: func.func
exec.rank_class [0] {
  exec.task "eval" {
    %x = nn.input "x" : tensor<8x64xf32>
    %y = nn.input "y" : tensor<8x64xf32>
    %ex = nn.exp %x : tensor<8x64xf32>
    %sx = nn.reduce sum %ex over [1] : tensor<8x64xf32> -> tensor<8xf32>
    %bx = nn.broadcast %sx [0] : tensor<8xf32> -> tensor<8x64xf32>
    %px = nn.div %ex, %bx : tensor<8x64xf32>
    %ey = nn.exp %y : tensor<8x64xf32>
    %sy = nn.reduce sum %ey over [1] : tensor<8x64xf32> -> tensor<8xf32>
    %by = nn.broadcast %sy [0] : tensor<8xf32> -> tensor<8x64xf32>
    %py = nn.div %ey, %by : tensor<8x64xf32>
    nn.output "px" %px : tensor<8x64xf32>
    nn.output "py" %py : tensor<8x64xf32>
  }
}

// -----
// A stage that reads other rows' sums needs a kernel of its own, and a wait comes as late as it can.
// CHECK: exec.start
// CHECK-NEXT: exec.launch {{.*}} -> tensor<8xf32>
// CHECK-NEXT: exec.wait
// CHECK-NEXT: exec.launch {{.*}} -> tensor<8x8xf32>
exec.rank_class [0, 1] {
  exec.task "eval" {
    %x = nn.input "x" : tensor<8x8xf32>
    %started = exec.start all_reduce %x counts [64] within(dense<[[0, 1]]> : tensor<1x2xi64>)
        : tensor<8x8xf32> -> tensor<8x8xf32>
    %total = exec.wait %started : tensor<8x8xf32>
    %sums = nn.reduce sum %x over [1] : tensor<8x8xf32> -> tensor<8xf32>
    %across = nn.broadcast %sums [1] : tensor<8xf32> -> tensor<8x8xf32>
    %y = nn.div %total, %across : tensor<8x8xf32>
    nn.output "y" %y : tensor<8x8xf32>
  }
}

// -----
exec.rank_class [0] {
  exec.task "eval" {
    %x = nn.input "x" : tensor<8xf32>
    // expected-error @+1 {{'nn.dot' op has no lowering to a kernel}}
    %y = nn.dot "i,i->" %x, %x : tensor<8xf32>, tensor<8xf32> -> tensor<f32>
    nn.output "y" %y : tensor<f32>
  }
}
