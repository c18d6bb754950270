// RUN: dist-compile %s -o %t --explain '*' | sed -n '/^Collectives/,$p' \
// RUN:   | FileCheck %s --implicit-check-not=' of shape '

// Each collective of a body is that one collective, and the region's edges move nothing.
// CHECK: all_reduce over dp of shape
// CHECK: all_gather over dp of shape
// CHECK: reduce_scatter over dp of shape
// CHECK: all_to_all over dp of shape
// CHECK: halo exchange over dp of shape
#mesh = #dist.mesh<dp=2>
func.func @main() {
  %x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [dp]>} : tensor<4x6xf32>
  %reduced = dist.local_map %x : tensor<4x6xf32> out [#dist.sharding<#mesh, [_]>] -> tensor<2x6xf32> {
  ^piece(%a: tensor<2x6xf32>):
    %b = dist.group_reduce %a by max over "dp" : tensor<2x6xf32> -> tensor<2x6xf32>
    dist.yield %b : tensor<2x6xf32>
  }
  nn.output "reduced" %reduced : tensor<2x6xf32>
  %gathered = dist.local_map %x : tensor<4x6xf32> out [#dist.sharding<#mesh, [_]>] -> tensor<2x12xf32> {
  ^piece(%a: tensor<2x6xf32>):
    %b = dist.group_gather %a along 1 over "dp" : tensor<2x6xf32> -> tensor<2x12xf32>
    dist.yield %b : tensor<2x12xf32>
  }
  nn.output "gathered" %gathered : tensor<2x12xf32>
  %scattered = dist.local_map %x : tensor<4x6xf32> out [#dist.sharding<#mesh, [_, dp]>] -> tensor<2x6xf32> {
  ^piece(%a: tensor<2x6xf32>):
    %b = dist.group_scatter %a along 1 over "dp" : tensor<2x6xf32> -> tensor<2x3xf32>
    dist.yield %b : tensor<2x3xf32>
  }
  nn.output "scattered" %scattered : tensor<2x6xf32>
  %exchanged = dist.local_map %x : tensor<4x6xf32> out [#dist.sharding<#mesh, [_, dp]>] -> tensor<4x6xf32> {
  ^piece(%a: tensor<2x6xf32>):
    %b = dist.group_exchange %a split 1 join 0 over "dp" : tensor<2x6xf32> -> tensor<4x3xf32>
    dist.yield %b : tensor<4x3xf32>
  }
  nn.output "exchanged" %exchanged : tensor<4x6xf32>
  %shifted = dist.local_map %x : tensor<4x6xf32> out [#dist.sharding<#mesh, [dp]>] -> tensor<4x6xf32> {
  ^piece(%a: tensor<2x6xf32>):
    %b = dist.group_shift %a by 1 over "dp" : tensor<2x6xf32> -> tensor<2x6xf32>
    dist.yield %b : tensor<2x6xf32>
  }
  nn.output "shifted" %shifted : tensor<4x6xf32>
  return
}
