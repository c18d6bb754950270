// RUN: dist-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{needs increasing ranks}}
exec.rank_class [1, 1] {
  exec.task "eval" {
    %x = nn.input "x" : tensor<4xf32>
  }
}

// -----
exec.rank_class [0, 1] {
  exec.task "eval" {
    // expected-error @+1 {{needs a value for each of the class's 2 ranks}}
    %start = exec.rank_constant [0] : tensor<i64>
  }
}

// -----
%x = nn.input "x" : tensor<4xf32>
// expected-error @+1 {{needs one exec.wait as its only user}}
%y = exec.start all_reduce %x counts [4] within(dense<[[0, 1]]> : tensor<1x2xi64>)
    : tensor<4xf32> -> tensor<4xf32>

// -----
%x = nn.input "x" : tensor<4xf32>
// expected-error @+1 {{has counts [4, 3], which do not turn 4 elements into 8 among 2 ranks}}
%y = exec.start all_gather %x counts [4, 3] within(dense<[[0, 1]]> : tensor<1x2xi64>)
    : tensor<4xf32> -> tensor<8xf32>
%z = exec.wait %y : tensor<8xf32>

// -----
%x = nn.input "x" : tensor<4x4xf32>
// expected-error @+1 {{reaches past the end}}
%y = exec.matmul [4, 4, 4] %x [1, 4, 1], %x [0, 4, 1] into [0, 4, 1]
    : tensor<4x4xf32>, tensor<4x4xf32> -> tensor<4x4xf32>

// -----
// expected-error @+1 {{which does not exist}}
%y = exec.launch @kernels::@absent() : () -> tensor<f32>

// -----
%x = nn.input "x" : tensor<4xf32>
// expected-error @+1 {{needs rows of 5 numbers as its pieces}}
%y = exec.start send_recv %x pieces(dense<[[0, 1, 4]]> : tensor<1x3xi64>)
    : tensor<4xf32> -> tensor<4xf32>
%z = exec.wait %y : tensor<4xf32>
