// RUN: dist-opt %s --generate-cpu-kernels | FileCheck %s
// RUN: dist-opt %s --generate-cpu-kernels --lower-kernels-to-llvm | FileCheck %s --check-prefix=LLVM

// Each row is a work item: whole vectors, then a masked tail. The bias needs no division.
// CHECK: llvm.func @kernel0({{.*}}exec.item_cost = 20 : i64, exec.work_items = 3 : i64
// CHECK-NOT: arith.remui
// CHECK: math.tanh %{{.*}} : vector<8xf32>
// CHECK: llvm.store
// CHECK: llvm.intr.masked.store

// The tanh is a polynomial, not a call.
// LLVM: llvm.func @kernel0
// LLVM-NOT: {{tanh|llvm.call}}
// LLVM: llvm.intr.fma
// LLVM-NOT: {{tanh|llvm.call}}
module {
  module @kernels attributes {
      exec.target = {triple = "x86_64-linux-gnu", processor = "x86-64", features = "avx,avx2,fma"}} {
    func.func @kernel0(%x: tensor<3x20xf32>, %bias: tensor<20xf32>) -> tensor<3x20xf32> {
      %b = nn.broadcast %bias [1] : tensor<20xf32> -> tensor<3x20xf32>
      %sum = nn.add %x, %b : tensor<3x20xf32>
      %y = nn.tanh %sum {exec.stage} : tensor<3x20xf32>
      return %y : tensor<3x20xf32>
    }
  }
}
