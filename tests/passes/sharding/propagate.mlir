// RUN: dist-opt %s --split-input-file --verify-diagnostics --propagate-shardings | FileCheck %s

// From a weight forward to the result, and back to the bias; a split sum is partial.
// CHECK-LABEL: func.func @main
// CHECK: nn.input "x" {dist.sharding = #dist.sharding<#mesh, [dp, _]>}
// CHECK: nn.parameter "bias" {dist.sharding = #dist.sharding<#mesh, [tp]>}
// CHECK: nn.parameter "down" {dist.sharding = #dist.sharding<#mesh, [_, tp]>}
// CHECK: nn.add {{.*}}[dp, tp]>
// CHECK: nn.dot {{.*}}[dp, _], partial sum tp>
#mesh = #dist.mesh<dp=2, tp=2>
func.func @main() {
  %x = nn.input "x" : tensor<8x4xf32>
  %up = nn.parameter "up" {dist.sharding = #dist.sharding<#mesh, [tp, _]>} : tensor<6x4xf32>
  %bias = nn.parameter "bias" : tensor<6xf32>
  %down = nn.parameter "down" : tensor<4x6xf32>
  %h = nn.dot "bi,oi->bo" %x, %up : tensor<8x4xf32>, tensor<6x4xf32> -> tensor<8x6xf32>
  %b = nn.broadcast %bias [1] : tensor<6xf32> -> tensor<8x6xf32>
  %a = nn.add %h, %b : tensor<8x6xf32>
  %y = nn.dot "bi,oi->bo" %a, %down : tensor<8x6xf32>, tensor<4x6xf32> -> tensor<8x4xf32>
  %marked = dist.shard %y : tensor<8x4xf32> to #dist.sharding<#mesh, [dp, ?]>
  nn.output "y" %marked : tensor<8x4xf32>
  return
}

// -----
// Uneven and strided shards pass through reshapes.
// CHECK-LABEL: func.func @main
// CHECK: nn.reshape {{.*}}[dp{256, 128}]>
// CHECK: nn.reshape {{.*}}[_, tp{128, 128, 128, 0}]>
// CHECK: nn.reshape {{.*}}[(3, 8:tp)]>
#mesh = #dist.mesh<dp=2, tp=4>
func.func @main() {
  %tokens = nn.input "tokens" {dist.sharding = #dist.sharding<#mesh, [dp]>} : tensor<3x128xi64>
  %heads = nn.input "heads" {dist.sharding = #dist.sharding<#mesh, [_, tp]>} : tensor<2x6x64xf32>
  %fused = nn.input "fused" {dist.sharding = #dist.sharding<#mesh, [_, tp]>} : tensor<3x8xf32>
  %a = nn.reshape %tokens : tensor<3x128xi64> -> tensor<384xi64>
  %b = nn.reshape %heads : tensor<2x6x64xf32> -> tensor<2x384xf32>
  %c = nn.reshape %fused : tensor<3x8xf32> -> tensor<24xf32>
  nn.output "a" %a : tensor<384xi64>
  nn.output "b" %b : tensor<2x384xf32>
  nn.output "c" %c : tensor<24xf32>
  return
}

// -----
// A partial sum passes a product, but neither a sum with a whole value nor a maximum.
// CHECK-LABEL: func.func @main
// CHECK: nn.mul {{.*}}[], partial sum dp>
// CHECK: nn.add {{.*}}[]>
// CHECK: nn.reduce max {{.*}}[], partial max dp>
// CHECK: nn.neg {{.*}}[]>
#mesh = #dist.mesh<dp=2>
func.func @main() {
  %x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [dp]>} : tensor<10xf32>
  %ten = nn.fill 10 : tensor<f32>
  %sum = nn.reduce sum %x over [0] : tensor<10xf32> -> tensor<f32>
  %scaled = nn.mul %sum, %ten : tensor<f32>
  %shifted = nn.add %scaled, %ten : tensor<f32>
  %max = nn.reduce max %x over [0] : tensor<10xf32> -> tensor<f32>
  %negated = nn.neg %max : tensor<f32>
  nn.output "shifted" %shifted : tensor<f32>
  nn.output "negated" %negated : tensor<f32>
  return
}

// -----
// An op runs on the mesh of its weight, and a split carries over to a mesh of the same shape.
// CHECK: #[[LATER:.*]] = #dist.mesh<dp=2, ranks [2, 3]>
// CHECK-LABEL: func.func @main
// CHECK: nn.dot {{.*}}#dist.sharding<#[[LATER]], [dp, _]>
func.func @main() {
  %x = nn.input "x" {dist.sharding = #dist.sharding<#dist.mesh<dp=2>, [dp]>} : tensor<4x4xf32>
  %w = nn.parameter "w" {dist.sharding = #dist.sharding<#dist.mesh<dp=2, ranks [2, 3]>, []>} : tensor<4x2xf32>
  %y = nn.dot "bi,io->bo" %x, %w : tensor<4x4xf32>, tensor<4x2xf32> -> tensor<4x2xf32>
  nn.output "y" %y : tensor<4x2xf32>
  return
}

// -----
func.func @main() {
  %x = nn.input "x" : tensor<4xf32>
  // expected-error @+1 {{'nn.softmax' op has no sharding rule}}
  %y = nn.softmax %x along 0 : tensor<4xf32>
  return
}
