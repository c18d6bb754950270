// RUN: dist-opt %s | dist-opt | FileCheck %s
// RUN: dist-opt %s --mlir-print-op-generic | dist-opt | FileCheck %s

func.func @main() {
  // CHECK: nn.input "x" : tensor<4x3xf32>
  %x = nn.input "x" : tensor<4x3xf32>
  %ids = nn.input "ids" : tensor<4xi64>
  // CHECK: nn.parameter "w" frozen init(dense<5.000000e-01> : tensor<3x3xf32>) : tensor<3x3xf32>
  %w = nn.parameter "w" frozen init(dense<0.5> : tensor<3x3xf32>) : tensor<3x3xf32>
  %count = nn.buffer "count" : tensor<i64>
  // CHECK: nn.fill 2.000000e+00 : tensor<f32>
  // CHECK: nn.fill 0xFFF0000000000000 : tensor<f32>
  // CHECK: nn.fill 1 : tensor<i1>
  %two = nn.fill 2 : tensor<f32>
  %lowest = nn.fill 0xFFF0000000000000 : tensor<f32>
  %true = nn.fill 1 : tensor<i1>
  // CHECK: nn.dot "bi,oi->bo" %{{.*}} : tensor<4x3xf32>, tensor<3x3xf32> -> tensor<4x3xf32>
  %y = nn.dot "bi,oi->bo" %x, %w : tensor<4x3xf32>, tensor<3x3xf32> -> tensor<4x3xf32>
  // CHECK: nn.slice %{{.*}} from [3, 0] by [-2, 1] : tensor<4x3xf32> -> tensor<2x3xf32>
  %s = nn.slice %y from [3, 0] by [-2, 1] : tensor<4x3xf32> -> tensor<2x3xf32>
  // CHECK: nn.gather %{{.*}}[%{{.*}}] along 0 : tensor<3x3xf32>, tensor<4xi64> -> tensor<4x3xf32>
  %rows = nn.gather %w[%ids] along 0 : tensor<3x3xf32>, tensor<4xi64> -> tensor<4x3xf32>
  // CHECK: nn.compare lt %{{.*}} : tensor<4x3xf32>
  %less = nn.compare lt %x, %y : tensor<4x3xf32>
  // CHECK: nn.attention %{{.*}} scale 5.000000e-01 causal :
  %a = nn.attention %x, %y, %rows scale 0.5 causal
      : tensor<4x3xf32>, tensor<4x3xf32>, tensor<4x3xf32> -> tensor<4x3xf32>
  // CHECK: nn.cross_entropy %{{.*}} ignore -100 :
  %each = nn.cross_entropy %a, %ids ignore -100 : tensor<4x3xf32>, tensor<4xi64> -> tensor<4xf32>
  // CHECK: nn.reduce sum %{{.*}} over [0] : tensor<4xf32> -> tensor<f32>
  %loss = nn.reduce sum %each over [0] : tensor<4xf32> -> tensor<f32>
  // CHECK: nn.grad %{{.*}} seed %{{.*}} : tensor<f32> wrt %{{.*}} : tensor<4x3xf32>, tensor<3x3xf32>
  %dx, %dw = nn.grad %loss seed %two : tensor<f32> wrt %x, %w : tensor<4x3xf32>, tensor<3x3xf32>
  // CHECK: nn.minimize %{{.*}} "sgd { lr: 0.1 }" : tensor<f32>
  nn.minimize %loss "sgd { lr: 0.1 }" : tensor<f32>
  // CHECK: nn.assign %{{.*}} = %{{.*}} : tensor<i64>
  nn.assign %count = %count : tensor<i64>
  // CHECK: nn.output "dx"
  nn.output "dx" %dx : tensor<4x3xf32>
  return
}
