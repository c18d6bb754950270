// RUN: dist-opt %s --split-input-file --verify-diagnostics --expand-random

func.func @main() {
  %x = nn.input "x" : tensor<4xf32>
  // expected-error @+1 {{needs a rate from 0 to 1}}
  %y = nn.dropout %x rate 1.5 : tensor<4xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{cannot draw from 'gamma'; use uniform or normal}}
  %w = nn.parameter "w" init(#nn.draw<gamma 1, 2>) : tensor<4xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{give finite numbers, the lower one first}}
  %w = nn.parameter "w" init(#nn.draw<uniform 2, 1>) : tensor<4xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{can draw only floats}}
  %b = nn.buffer "b" init(#nn.draw<normal 0, 1>) : tensor<4xi64>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{or a #nn.draw}}
  %b = nn.buffer "b" init("zeros") : tensor<4xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{which the random numbers' state needs; rename it}}
  %b = nn.buffer "random.step" : tensor<4xf32>
  %y = nn.dropout %b rate 0.5 : tensor<4xf32>
  return
}

// -----

// expected-error @+1 {{nn.seed is "seven"; give a 64-bit integer}}
module attributes {nn.seed = "seven"} {
  func.func @main() {
    return
  }
}
