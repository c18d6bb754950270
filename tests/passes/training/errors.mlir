// RUN: dist-opt %s --split-input-file --verify-diagnostics --verify-model --differentiate-loss --expand-gradients --attach-optimizer

// expected-error @+1 {{a model is `func.func @main()`}}
func.func @main(%x: tensor<f32>) {
  return
}

// -----
func.func @main() {
  // expected-note @+1 {{first used here}}
  %w = nn.parameter "w" : tensor<f32>
  // expected-error @+1 {{repeats the name "w"}}
  %b = nn.buffer "w" : tensor<f32>
  return
}

// -----
func.func @main() {
  %w = nn.parameter "w" frozen : tensor<f32>
  // expected-error @+1 {{there is nothing to train}}
  nn.minimize %w "sgd {}" : tensor<f32>
  return
}

// -----
func.func @main() {
  %w = nn.parameter "w" : tensor<f32>
  // expected-error @+1 {{has no field named "adamm"}}
  nn.minimize %w "adamm {}" : tensor<f32>
  return
}

// -----
func.func @main() {
  %w = nn.parameter "w" : tensor<f32>
  // expected-error @+1 {{beta2 is 1, but must be at least 0 and below 1}}
  nn.minimize %w "adamw { beta2: 1 }" : tensor<f32>
  return
}

// -----
func.func @main() {
  %w = nn.parameter "w" : tensor<f32>
  // expected-error @+1 {{assigns to a parameter that is trained}}
  nn.assign %w = %w : tensor<f32>
  nn.minimize %w "sgd {}" : tensor<f32>
  return
}

// -----
func.func @main() {
  %x = nn.input "x" : tensor<4xf32>
  // expected-error @+1 {{is written only by the compiler's passes}}
  %y = dist.micro_reduce from 0 count 3 sum %x : tensor<4xf32> -> tensor<4xf32>
  nn.output "y" %y : tensor<4xf32>
  return
}

// -----
func.func @main() {
  %x = nn.input "x" : tensor<4xf32>
  // expected-error @+1 {{has no attribute 'sharding'; it can have nn.name, dist.sharding}}
  %y = nn.exp %x {sharding = #dist.sharding<#dist.mesh<dp=2>, [dp]>} : tensor<4xf32>
  nn.output "y" %y : tensor<4xf32>
  return
}

// -----
func.func @main() {
  %x = nn.input "x" : tensor<4xf32>
  // expected-error @+1 {{has the attribute exec.stage, which only the compiler's passes write}}
  %y = nn.exp %x {exec.stage} : tensor<4xf32>
  nn.output "y" %y : tensor<4xf32>
  return
}
