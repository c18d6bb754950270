// RUN: dist-compile %s -o %t --explain '*' | FileCheck %s --implicit-check-not=all_ \
// RUN:   --implicit-check-not=send_recv --implicit-check-not=halo --implicit-check-not=permute

// A fused gate and up weight that is not marked gets a strided shard from the weight after it. The
// one collective is the row-parallel product's.
// CHECK: 'gate_up' at {{.*}}: nn.parameter of shape [12, 4] is [(2, 6:tp), _]
// CHECK-NEXT: tp comes from the annotation at {{.*}}fused_weights.mlir:[[@LINE+8]]
// CHECK: Collectives
// CHECK-NEXT: 'y' at {{.*}}: all_reduce over tp of shape [8, 4]
// CHECK-NEXT: because a result of the model cannot be partial
#mesh = #dist.mesh<tp=2>
func.func @main() {
  %x = nn.input "x" : tensor<8x4xf32>
  %fused = nn.parameter "gate_up" : tensor<12x4xf32>
  %down = nn.parameter "down" {dist.sharding = #dist.sharding<#mesh, [_, tp]>} : tensor<4x6xf32>
  %both = nn.dot "bi,oi->bo" %x, %fused : tensor<8x4xf32>, tensor<12x4xf32> -> tensor<8x12xf32>
  %gate = nn.slice %both from [0, 0] by [1, 1] : tensor<8x12xf32> -> tensor<8x6xf32>
  %up = nn.slice %both from [0, 6] by [1, 1] : tensor<8x12xf32> -> tensor<8x6xf32>
  %h = nn.mul %gate, %up : tensor<8x6xf32>
  %y = nn.dot "bi,oi->bo" %h, %down : tensor<8x6xf32>, tensor<4x6xf32> -> tensor<8x4xf32>
  %dw = nn.grad %y : tensor<8x4xf32> wrt %fused : tensor<12x4xf32>
  nn.output "y" %y : tensor<8x4xf32>
  nn.output "dw" %dw : tensor<12x4xf32>
  return
}
