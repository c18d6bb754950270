// RUN: dist-opt %s --split-input-file --verify-diagnostics --expand-local-maps

#mesh = #dist.mesh<dp=2>
func.func @main() {
  // expected-note @+1 {{the input is made here}}
  %x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [dp]>} : tensor<4xf32>
  // expected-error @+1 {{change one of the two, or set reshard_inputs}}
  %y = dist.local_map %x : tensor<4xf32> in [#dist.sharding<#mesh, [_]>] out [#dist.sharding<#mesh, [_]>] -> tensor<4xf32> {
  ^piece(%a: tensor<4xf32>):
    dist.yield %a : tensor<4xf32>
  }
  return
}

// -----
#mesh = #dist.mesh<dp=2>
func.func @main() {
  // expected-note @+1 {{this input comes as [dp]}}
  %x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [dp]>} : tensor<5xf32>
  // expected-error @+1 {{has no body for the pieces of shapes [2], which the ranks at [1] hold}}
  %y = dist.local_map %x : tensor<5xf32> out [#dist.sharding<#mesh, [dp]>] -> tensor<5xf32> {
  ^piece(%a: tensor<3xf32>):
    dist.yield %a : tensor<3xf32>
  }
  return
}

// -----
#mesh = #dist.mesh<dp=2>
func.func @main() {
  %x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [dp]>} : tensor<4xf32>
  // expected-error @+1 {{is said to be replicated over 'dp', but may differ}}
  %y = dist.local_map %x : tensor<4xf32> out [#dist.sharding<#mesh, [_]>] -> tensor<2xf32> {
  ^piece(%a: tensor<2xf32>):
    // expected-note @+1 {{it is computed here}}
    %b = nn.exp %a : tensor<2xf32>
    dist.yield %b : tensor<2xf32>
  }
  return
}

// -----
// A constant differs between the bodies.
#mesh = #dist.mesh<dp=2>
func.func @main() {
  %x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [dp]>} : tensor<3xf32>
  // expected-error @+1 {{is said to be replicated over 'dp', but may differ}}
  %y = dist.local_map %x : tensor<3xf32> out [#dist.sharding<#mesh, []>] -> tensor<f32> {
  ^longer(%a: tensor<2xf32>):
    // expected-note @+1 {{it is computed here}}
    %n = nn.fill 2 : tensor<f32>
    dist.yield %n : tensor<f32>
  }, {
  ^shorter(%a: tensor<1xf32>):
    %n = nn.fill 1 : tensor<f32>
    dist.yield %n : tensor<f32>
  }
  return
}

// -----
#mesh = #dist.mesh<dp=2>
func.func @main() {
  %x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [dp]>} : tensor<4xf32>
  // expected-error @+1 {{has a result of shape [6], but its pieces make up [4]}}
  %y = dist.local_map %x : tensor<4xf32> out [#dist.sharding<#mesh, [dp]>] -> tensor<6xf32> {
  ^piece(%a: tensor<2xf32>):
    // expected-note @+1 {{they are yielded here}}
    dist.yield %a : tensor<2xf32>
  }
  return
}

// -----
#mesh = #dist.mesh<dp=2>
func.func @main() {
  %x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [dp]>} : tensor<3xf32>
  // expected-error @+1 {{rank 0 gives one of shape [2], and rank 1 one of shape [1]}}
  %y = dist.local_map %x : tensor<3xf32> out [#dist.sharding<#mesh, [_], partial sum dp>] -> tensor<2xf32> {
  ^longer(%a: tensor<2xf32>):
    dist.yield %a : tensor<2xf32>
  }, {
  ^shorter(%a: tensor<1xf32>):
    dist.yield %a : tensor<1xf32>
  }
  return
}

// -----
#mesh = #dist.mesh<dp=2>
func.func @main() {
  %x = nn.input "x" {dist.sharding = #dist.sharding<#mesh, [dp]>} : tensor<3xf32>
  %y = dist.local_map %x : tensor<3xf32> out [#dist.sharding<#mesh, [dp]>] -> tensor<3xf32> {
  ^longer(%a: tensor<2xf32>):
    // expected-note @+1 {{they reach this}}
    %b = dist.group_gather %a along 0 over "dp" : tensor<2xf32> -> tensor<3xf32>
    dist.yield %a : tensor<2xf32>
  }, {
  ^shorter(%a: tensor<1xf32>):
    // expected-error @+1 {{every rank must call the same collectives in the same order}}
    dist.yield %a : tensor<1xf32>
  }
  return
}

// -----
#mesh = #dist.mesh<dp=2>
func.func @main() {
  %y = dist.local_map out [#dist.sharding<#mesh, []>] -> tensor<i64> {
    // expected-error @+1 {{names the axis 'tp', which the mesh "dp=2" does not have}}
    %i = dist.coordinate "tp" : tensor<i64>
    dist.yield %i : tensor<i64>
  }
  return
}
