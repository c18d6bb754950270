// RUN: dist-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{two axes named 'dp'}}
#mesh = #dist.mesh<dp=2, dp=2>

// -----
// expected-error @+1 {{axis 'dp' has size 0}}
#mesh = #dist.mesh<dp=0>

// -----
// expected-error @+1 {{more than 65536 ranks}}
#mesh = #dist.mesh<a=4294967296, b=4294967296>

// -----
// expected-error @+1 {{needs 2 distinct ranks}}
#mesh = #dist.mesh<dp=2, ranks [1, 1]>

// -----
// expected-error @+1 {{the mesh "dp=2" has no axis 'tp'}}
#sharding = #dist.sharding<#dist.mesh<dp=2>, [tp]>

// -----
// expected-error @+1 {{axis 'dp' is used twice}}
#sharding = #dist.sharding<#dist.mesh<dp=2>, [dp], partial sum dp>

// -----
// expected-error @+1 {{a split over 2 ranks needs as many block lengths}}
#sharding = #dist.sharding<#dist.mesh<dp=2>, [dp{1, 1, 1}]>

// -----
// expected-error @+1 {{has 2 entries, but the tensor's shape is [8]}}
%x = nn.input "x" {dist.sharding = #dist.sharding<#dist.mesh<dp=2>, [_, dp]>} : tensor<8xf32>

// -----
// expected-error @+1 {{the entry "dp{4, 5}" does not cover a dimension of size 8}}
%x = nn.input "x" {dist.sharding = #dist.sharding<#dist.mesh<dp=2>, [dp{4, 5}]>} : tensor<8xf32>

// -----
// expected-error @+1 {{the entry "(3, 2:dp)" does not cover a dimension of size 8}}
%x = nn.input "x" {dist.sharding = #dist.sharding<#dist.mesh<dp=2>, [(3, 2:dp)]>} : tensor<8xf32>

// -----
// expected-error @+1 {{cannot be partial}}
%x = nn.input "x" {dist.sharding = #dist.sharding<#dist.mesh<dp=2>, [], partial sum dp>} : tensor<f32>

// -----
// expected-error @+1 {{did you mean dist.sharding?}}
%x = nn.input "x" {dist.shard = #dist.sharding<#dist.mesh<dp=2>, [dp]>} : tensor<8xf32>

// -----
#mesh = #dist.mesh<dp=2, tp=2>
%x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [dp*tp]>} : tensor<8xf32>
// expected-error @+1 {{does not lead from [dp*tp] to [tp]; dist.reshard can}}
%y = dist.all_gather %x over ["dp"] : tensor<8xf32> to #dist.sharding<#mesh, [tp]>

// -----
#mesh = #dist.mesh<dp=2>
%x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [dp]>} : tensor<8xf32>
// expected-error @+1 {{does not lead from}}
%y = dist.permute %x : tensor<8xf32> to #dist.sharding<#mesh, [dp{5, 3}]>

// -----
#mesh = #dist.mesh<dp=2>
%x = nn.fill 0 {dist.sharding = #dist.sharding<#mesh, [], partial sum dp>} : tensor<8xf32>
// expected-error @+1 {{does not lead from [], partial sum over dp on "dp=2" to [dp] on "dp=3"}}
%y = dist.send_recv %x : tensor<8xf32> to #dist.sharding<#dist.mesh<dp=3>, [dp]>

// -----
%x = nn.input "x" : tensor<8xi64>
// expected-error @+1 {{cannot be a partial avg}}
%y = dist.reshard %x : tensor<8xi64> to #dist.sharding<#dist.mesh<dp=2>, [], partial avg dp>
