// RUN: dist-opt %s --split-input-file --verify-diagnostics

%x = nn.input "x" : tensor<4x3xf32>
// expected-error @+1 {{gives 'i' the sizes 3 and 4}}
%y = nn.dot "bi,ij->bj" %x, %x : tensor<4x3xf32>, tensor<4x3xf32> -> tensor<4x3xf32>

// -----
%x = nn.input "x" : tensor<3x3xf32>
// expected-error @+1 {{misuses 'i'}}
%y = nn.dot "ii,jk->jk" %x, %x : tensor<3x3xf32>, tensor<3x3xf32> -> tensor<3x3xf32>

// -----
%x = nn.input "x" : tensor<4x3xf32>
// expected-error @+1 {{cannot turn 12 elements into 10}}
%y = nn.reshape %x : tensor<4x3xf32> -> tensor<10xf32>

// -----
%x = nn.input "x" : tensor<4xf32>
// expected-error @+1 {{cannot fit 3 indices from 1 by 2 in dimension 0, of size 4}}
%y = nn.slice %x from [1] by [2] : tensor<4xf32> -> tensor<3xf32>

// -----
%x = nn.input "x" : tensor<4x3xf32>
// expected-error @+1 {{needs increasing dimensions in [0, 2), but has [1, 0]}}
%y = nn.reduce sum %x over [1, 0] : tensor<4x3xf32> -> tensor<f32>

// -----
%x = nn.input "x" : tensor<4x3xf32>
// expected-error @+1 {{gives shape [3, 4], but its type says [4, 3]}}
%y = nn.transpose %x [1, 0] : tensor<4x3xf32> -> tensor<4x3xf32>

// -----
// expected-error @+1 {{300 is not a value of type 'i8'}}
%x = nn.fill 300 : tensor<i8>

// -----
// expected-error @+1 {{must be statically shaped tensor}}
%x = nn.input "x" : tensor<?xf32>

// -----
%x = nn.input "x" : tensor<f32>
// expected-error @+1 {{can assign only to a parameter, a buffer or optimizer state}}
nn.assign %x = %x : tensor<f32>

// -----
// expected-error @+1 {{nn.sede is unknown; a module can have dist.mesh, nn.memory_gib}}
module attributes {nn.sede = 3} {
}

// -----
// expected-error @+1 {{nn.seed belongs on the module}}
%x = nn.random normal {nn.seed = 3} : tensor<f32>

// -----
// expected-error @+1 {{nn.nam is unknown; an op can have nn.name and dist.sharding}}
%x = nn.input "x" {nn.nam = "first"} : tensor<f32>

// -----
// expected-error @+1 {{nn.name is 1 : i64, but must be a string}}
%x = nn.input "x" {nn.name = 1} : tensor<f32>

// -----
// expected-error @+1 {{must be the number that a 16-bit nn.fill holds rounded}}
%x = nn.fill 1.0 {nn.exact = 0.0} : tensor<bf16>
