// RUN: dist-opt %s | dist-opt | FileCheck %s

// CHECK-DAG: #[[MESH:.*]] = #dist.mesh<dp=2, tp=3>
// CHECK-DAG: #dist.mesh<tp=2, ranks [1, 0]>
#mesh = #dist.mesh<dp=2, tp=3, ranks [0, 1, 2, 3, 4, 5]>
#reversed = #dist.mesh<tp=2, ranks [1, 0]>

// CHECK: #dist.sharding<#[[MESH]], [dp*tp, ?]>
%x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [dp*tp, ?]>} : tensor<8x18xf32>
// CHECK: #dist.sharding<#[[MESH]], [dp{8, 0}, (3, 6:tp{1, 2, 3})]>
%a = dist.shard %x : tensor<8x18xf32> to #dist.sharding<#mesh, [dp{8, 0}, (3, 6:tp{1, 2, 3})]>
// CHECK: #dist.sharding<#[[MESH]], [dp], partial max tp>
%b = dist.reshard %a : tensor<8x18xf32> to #dist.sharding<#mesh, [dp], partial max tp>
// CHECK: dist.reduce_scatter %{{.*}} over ["tp"] : tensor<8x18xf32> to
%c = dist.reduce_scatter %b over ["tp"] : tensor<8x18xf32> to #dist.sharding<#mesh, [dp, tp]>
%y = nn.input "y" {dist.sharding = #dist.sharding<#reversed, [tp]>} : tensor<8xf32>
