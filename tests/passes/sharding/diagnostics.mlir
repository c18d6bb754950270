// RUN: dist-opt %s --split-input-file --verify-diagnostics --apply-plan --propagate-shardings \
// RUN:   --insert-reshards -o /dev/null

#mesh = #dist.mesh<dp=2>
func.func @main() {
  %x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [dp]>} : tensor<1024x1024xf32>
  // expected-warning @+1 {{nn.cumsum needs a tensor of shape [1024, 1024] whole, so every rank gathers its 4 MiB}}
  %y = nn.cumsum %x along 0 : tensor<1024x1024xf32>
  %mine = dist.shard %y : tensor<1024x1024xf32> to #dist.sharding<#mesh, [_, _]>
  %asked = dist.reshard %x : tensor<1024x1024xf32> to #dist.sharding<#mesh, [_, _]>
  nn.output "y" %mine : tensor<1024x1024xf32>
  nn.output "asked" %asked : tensor<1024x1024xf32>
  return
}

// -----
#mesh = #dist.mesh<dp=2>
func.func @main() {
  %x = nn.input "x" : tensor<4x4xf32>
  // expected-note @+1 {{the other mark}}
  %a = dist.shard %x : tensor<4x4xf32> to #dist.sharding<#mesh, [dp, ?]>
  // expected-error @+1 {{keep one mark, or reshard}}
  %b = dist.shard %x : tensor<4x4xf32> to #dist.sharding<#mesh, [?, dp]>
  nn.output "b" %b : tensor<4x4xf32>
  return
}

// -----
// Marks that add to each other, and marks on different values, are no conflict.
#mesh = #dist.mesh<dp=2, tp=2>
func.func @main() {
  %x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [dp, ?]>} : tensor<4x4xf32>
  %a = dist.shard %x : tensor<4x4xf32> to #dist.sharding<#mesh, [?, tp]>
  %b = dist.shard %a : tensor<4x4xf32> to #dist.sharding<#mesh, [tp, dp]>
  nn.output "b" %b : tensor<4x4xf32>
  return
}
