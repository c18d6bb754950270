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
