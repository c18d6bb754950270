// DEFINE: %{train} = dist-opt %s --apply-precision --differentiate-loss --expand-gradients --canonicalize --round-values --cse
// RUN: dist-opt %s --apply-precision | FileCheck %s --check-prefix=WIDE
// RUN: %{train} | FileCheck %s --check-prefix=ROUND
// RUN: %{train} --propagate-shardings --attach-optimizer --propagate-shardings --insert-reshards --narrow-reshards --lower-reshards | FileCheck %s --check-prefix=SEND

// The model is written in float32, with a count that bfloat16 does not hold.
// WIDE: %[[X:.*]] = nn.input "x" {{.*}} : tensor<64x32xbf16>
// WIDE: nn.convert %[[X]] : tensor<64x32xbf16> -> tensor<64x32xf32>
// WIDE: nn.parameter "w" {{.*}}nn.storage = bf16} : tensor<32x32xf32>
// WIDE: nn.fill 2.570000e+02 : tensor<f32>
// WIDE: nn.convert %{{.*}} : tensor<f32> -> tensor<bf16>
// WIDE: nn.minimize {{.*}} : tensor<f32>

// The derivative of tanh reads its rounded result, and the weight's gradient is not rounded.
// ROUND: %[[TANH:.*]] = nn.tanh
// ROUND-NEXT: %[[HALF:.*]] = nn.convert %[[TANH]] : tensor<64x32xf32> -> tensor<64x32xbf16>
// ROUND-NEXT: %[[KEPT:.*]] = nn.convert %[[HALF]]
// ROUND: nn.mul %[[KEPT]], %[[KEPT]]
// ROUND: %[[DW:.*]] = nn.dot {{.*}} -> tensor<32x32xf32>
// ROUND-NEXT: nn.gradient %[[DW]]

// Activations travel in 16 bits, and sums in float32.
// SEND: dist.all_gather %{{.*}} : tensor<64x32xbf16>
// SEND: dist.all_reduce %{{.*}} : tensor<32x32xf32>

#mesh = #dist.mesh<dp=2>
module attributes {dist.mesh = #mesh} {
  func.func @main() {
    %x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [dp, _]>} : tensor<64x32xbf16>
    %w = nn.parameter "w" {dist.sharding = #dist.sharding<#mesh, [_, _]>} : tensor<32x32xbf16>
    %v = nn.parameter "v" frozen : tensor<32x32xbf16>
    %p = nn.dot "bi,io->bo" %x, %w : tensor<64x32xbf16>, tensor<32x32xbf16> -> tensor<64x32xbf16>
    %h = nn.tanh %p : tensor<64x32xbf16>
    %all = dist.reshard %h : tensor<64x32xbf16> to #dist.sharding<#mesh, [_, _]>
    %y = nn.dot "bi,io->bo" %all, %v : tensor<64x32xbf16>, tensor<32x32xbf16> -> tensor<64x32xbf16>
    %squares = nn.mul %y, %y : tensor<64x32xbf16>
    %sum = nn.reduce sum %squares over [0, 1] : tensor<64x32xbf16> -> tensor<bf16>
    %count = nn.fill 256.0 {nn.exact = 257.0} : tensor<bf16>
    %loss = nn.div %sum, %count : tensor<bf16>
    nn.output "y" %loss : tensor<bf16>
    nn.minimize %loss "sgd { lr: 0.1 }" : tensor<bf16>
    return
  }
}
