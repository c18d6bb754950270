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
// CHECK-NEXT: dist.all_to_all {{.*}} ["x"]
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
// The minor axis goes first.
// CHECK: nn.fill
// CHECK-NEXT: dist.all_gather {{.*}} ["y"]
// CHECK-NEXT: dist.all_gather {{.*}} ["x"]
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
// CHECK-NEXT: dist.all_reduce {{.*}} ["x"]
// CHECK-NEXT: dist.make_partial {{.*}} ["x"]
// CHECK-NEXT: return
#mesh = #dist.mesh<x=4, y=2>
func.func @main() {
  %a = nn.fill 0 {dist.sharding = #dist.sharding<#mesh, [_, _], partial sum x>} : tensor<16x16xf32>
  %b = dist.reshard %a : tensor<16x16xf32> to #dist.sharding<#mesh, [_, _], partial max x>
  return
}
