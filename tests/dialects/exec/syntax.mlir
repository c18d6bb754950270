// RUN: dist-opt %s | dist-opt | FileCheck %s

// CHECK: exec.tensor parameter "w" assigned in #dist.sharding<#mesh, [dp]> of tensor<8x4xf32>
exec.tensor parameter "w" assigned in #dist.sharding<#dist.mesh<dp=2>, [dp]> of tensor<8x4xf32>
// CHECK: exec.rank_class [0, 1] arena 256
exec.rank_class [0, 1] arena 256 {
  exec.task "eval" {
    %w = nn.parameter "w" : tensor<4x4xf32>
    // CHECK: exec.matmul [4, 4, 4] %{{.*}} [0, 4, 1], %{{.*}} [0, 1, 4] into [0, 4, 1]
    %p = exec.matmul [4, 4, 4] %w [0, 4, 1], %w [0, 1, 4] into [0, 4, 1]
        : tensor<4x4xf32>, tensor<4x4xf32> -> tensor<4x4xf32>
    // CHECK: exec.start all_reduce %{{.*}} counts [16] within(dense<{{.*}}>) by max
    %started = exec.start all_reduce %p counts [16] within(dense<[[0, 1]]> : tensor<1x2xi64>) by max
        : tensor<4x4xf32> -> tensor<4x4xf32>
    %max = exec.wait %started : tensor<4x4xf32>
    // CHECK: exec.rank_constant [0, 2]
    %start = exec.rank_constant [0, 2] : tensor<i64>
    %own = exec.dynamic_slice %max from %start along 0 : tensor<4x4xf32>, tensor<i64> -> tensor<2x4xf32>
    // CHECK: exec.view %{{.*}} from 4 : tensor<2x4xf32> -> tensor<4xf32>
    %row = exec.view %own from 4 : tensor<2x4xf32> -> tensor<4xf32>
  }
}
