// RUN: dist-opt %s --split-input-file --lower-reshards | FileCheck %s

// A split moves to another dimension in one exchange.
// CHECK: nn.fill
// CHECK-NEXT: dist.all_to_all {{.*}} ["x"]
// CHECK-NEXT: return
#mesh = #dist.mesh<x=4, y=2>
func.func @main() {
  %a = nn.fill 0 {dist.sharding = #dist.sharding<#mesh, [x, _]>} : tensor<16x16xf32>
  %b = dist.reshard %a : tensor<16x16xf32> to #dist.sharding<#mesh, [_, x]>
  return
}

// -----
// Other block lengths.
// CHECK: nn.fill
// CHECK-NEXT: dist.send_recv
// CHECK-NEXT: return
#mesh = #dist.mesh<x=4, y=2>
func.func @main() {
  %a = nn.fill 0 {dist.sharding = #dist.sharding<#mesh, [x, _]>} : tensor<16x16xf32>
  %b = dist.reshard %a : tensor<16x16xf32> to #dist.sharding<#mesh, [x{16, 0, 0, 0}, _]>
  return
}

// -----
// The tile shrinks before anything is sent.
// CHECK: nn.fill
// CHECK-NEXT: dist.local_slice {{.*}} ["y"]
// CHECK-NEXT: dist.all_gather {{.*}} ["x"]
// CHECK-NEXT: return
#mesh = #dist.mesh<x=4, y=2>
func.func @main() {
  %a = nn.fill 0 {dist.sharding = #dist.sharding<#mesh, [x, _]>} : tensor<16x16xf32>
  %b = dist.reshard %a : tensor<16x16xf32> to #dist.sharding<#mesh, [_, y]>
  return
}

// -----
// Both reductions happen.
// CHECK: nn.fill
// CHECK-NEXT: dist.reduce_scatter {{.*}} ["y"]
// CHECK-NEXT: dist.all_reduce {{.*}} ["x"]
// CHECK-NEXT: return
#mesh = #dist.mesh<x=4, y=2>
func.func @main() {
  %a = nn.fill 0 {dist.sharding = #dist.sharding<#mesh, [_, _], partial sum x*y>} : tensor<16x16xf32>
  %b = dist.reshard %a : tensor<16x16xf32> to #dist.sharding<#mesh, [y, _]>
  return
}

// -----
// One collective serves several axes.
// CHECK: nn.fill
// CHECK-NEXT: dist.all_gather {{.*}} ["x", "y"]
// CHECK-NEXT: return
#mesh = #dist.mesh<x=4, y=2>
func.func @main() {
  %a = nn.fill 0 {dist.sharding = #dist.sharding<#mesh, [x*y, _]>} : tensor<16x16xf32>
  %b = dist.reshard %a : tensor<16x16xf32> to #dist.sharding<#mesh, [_, _]>
  return
}

// -----
// One reduction does not stand for another.
// CHECK: nn.fill
// CHECK-NEXT: dist.reduce_scatter {{.*}} ["x"]
// CHECK-NEXT: dist.make_partial {{.*}} ["x"]
// CHECK-NEXT: return
#mesh = #dist.mesh<x=4, y=2>
func.func @main() {
  %a = nn.fill 0 {dist.sharding = #dist.sharding<#mesh, [_, _], partial sum x>} : tensor<16x16xf32>
  %b = dist.reshard %a : tensor<16x16xf32> to #dist.sharding<#mesh, [_, _], partial max x>
  return
}

// -----
// Two splits meet on a third dimension, and no tile grows.
// CHECK: nn.fill
// CHECK-NEXT: dist.all_to_all {{.*}} ["y", "x"]
// CHECK-NEXT: return
#mesh = #dist.mesh<x=4, y=2>
func.func @main() {
  %a = nn.fill 0 {dist.sharding = #dist.sharding<#mesh, [y, _, x]>} : tensor<16x16x16xf32>
  %b = dist.reshard %a : tensor<16x16x16xf32> to #dist.sharding<#mesh, [_, x*y, _]>
  return
}

// -----
// Axes in the other order.
// CHECK: nn.fill
// CHECK-NEXT: dist.permute
// CHECK-NEXT: return
#mesh = #dist.mesh<x=4, y=2>
func.func @main() {
  %a = nn.fill 0 {dist.sharding = #dist.sharding<#mesh, [x*y]>} : tensor<16x16xf32>
  %b = dist.reshard %a : tensor<16x16xf32> to #dist.sharding<#mesh, [y*x]>
  return
}

// -----
// A strided split.
// CHECK: nn.fill
// CHECK-NEXT: dist.send_recv
// CHECK-NEXT: return
#mesh = #dist.mesh<x=4, y=2>
func.func @main() {
  %a = nn.fill 0 {dist.sharding = #dist.sharding<#mesh, [(2, 8:x)]>} : tensor<16x16xf32>
  %b = dist.reshard %a : tensor<16x16xf32> to #dist.sharding<#mesh, [x]>
  return
}

// -----
// A split becomes partial with no communication.
// CHECK: nn.fill
// CHECK-NEXT: dist.make_partial {{.*}} ["x"]
// CHECK-NEXT: return
#mesh = #dist.mesh<x=4, y=2>
func.func @main() {
  %a = nn.fill 0 {dist.sharding = #dist.sharding<#mesh, [x]>} : tensor<16x16xf32>
  %b = dist.reshard %a : tensor<16x16xf32> to #dist.sharding<#mesh, [], partial sum x>
  return
}

// -----
// A partial value crosses to another mesh once, in parts.
// CHECK: nn.fill
// CHECK-NEXT: dist.reduce_scatter
// CHECK-NEXT: dist.permute
// CHECK-NEXT: dist.all_gather
// CHECK-NEXT: return
#mesh = #dist.mesh<x=4>
#other = #dist.mesh<x=4, ranks [4, 5, 6, 7]>
func.func @main() {
  %a = nn.fill 0 {dist.sharding = #dist.sharding<#mesh, [], partial sum x>} : tensor<16x16xf32>
  %b = dist.reshard %a : tensor<16x16xf32> to #dist.sharding<#other, []>
  return
}

// -----
// A tiny one takes fewer steps.
// CHECK: nn.fill
// CHECK-NEXT: dist.all_reduce
// CHECK-NEXT: dist.permute
// CHECK-NEXT: return
#mesh = #dist.mesh<x=4>
#other = #dist.mesh<x=4, ranks [4, 5, 6, 7]>
func.func @main() {
  %a = nn.fill 0 {dist.sharding = #dist.sharding<#mesh, [], partial sum x>} : tensor<2xf32>
  %b = dist.reshard %a : tensor<2xf32> to #dist.sharding<#other, []>
  return
}

// -----
// One rank feeds many replicas by dealing the tensor out.
// CHECK: nn.fill
// CHECK-NEXT: dist.send_recv
// CHECK-NEXT: dist.all_gather
// CHECK-NEXT: return
#mesh = #dist.mesh<x=4>
func.func @main() {
  %a = nn.fill 0 {dist.sharding = #dist.sharding<#dist.mesh<x=1, ranks [4]>, []>} : tensor<16x16xf32>
  %b = dist.reshard %a : tensor<16x16xf32> to #dist.sharding<#mesh, []>
  return
}
