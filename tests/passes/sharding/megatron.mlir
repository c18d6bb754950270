// A tensor-parallel transformer block needs Megatron's all-reduces and no other communication: two
// forward and two backward. Only the weight matrices are marked.

// RUN: dist-opt %s --expand-gradients --canonicalize --cse --decompose --canonicalize --cse \
// RUN:   --propagate-shardings --insert-reshards --lower-reshards --cse --verify-shardings \
// RUN:   | FileCheck %s --implicit-check-not="= dist."

// CHECK-COUNT-2: = dist.all_reduce %{{.*}} over ["tp"] : tensor<2x5x8xf32>
// CHECK: nn.output "y"
// CHECK-COUNT-2: = dist.all_reduce %{{.*}} over ["tp"] : tensor<2x5x8xf32>
// CHECK: nn.output "dx"

#mesh = #dist.mesh<tp=2>
#rows = #dist.sharding<#mesh, [tp, _]>
#columns = #dist.sharding<#mesh, [_, tp]>
!tokens = tensor<2x5x8xf32>
!heads = tensor<2x4x5x2xf32>
!hidden = tensor<2x5x32xf32>
!square = tensor<8x8xf32>

func.func @main() {
  %x = nn.input "x" : !tokens
  %dy = nn.input "dy" : !tokens
  %wq = nn.parameter "q" {dist.sharding = #rows} : !square
  %wk = nn.parameter "k" {dist.sharding = #rows} : !square
  %wv = nn.parameter "v" {dist.sharding = #rows} : !square
  %wproj = nn.parameter "proj" {dist.sharding = #columns} : !square
  %wup = nn.parameter "up" {dist.sharding = #rows} : tensor<32x8xf32>
  %wdown = nn.parameter "down" {dist.sharding = #columns} : tensor<8x32xf32>
  %bup = nn.parameter "up.bias" : tensor<32xf32>
  %bdown = nn.parameter "down.bias" : tensor<8xf32>

  %n1 = nn.layer_norm %x from 2 epsilon 1.0e-5 : !tokens
  %q0 = nn.dot "bti,oi->bto" %n1, %wq : !tokens, !square -> !tokens
  %q1 = nn.reshape %q0 : !tokens -> tensor<2x5x4x2xf32>
  %q = nn.transpose %q1 [0, 2, 1, 3] : tensor<2x5x4x2xf32> -> !heads
  %k0 = nn.dot "bti,oi->bto" %n1, %wk : !tokens, !square -> !tokens
  %k1 = nn.reshape %k0 : !tokens -> tensor<2x5x4x2xf32>
  %k = nn.transpose %k1 [0, 2, 1, 3] : tensor<2x5x4x2xf32> -> !heads
  %v0 = nn.dot "bti,oi->bto" %n1, %wv : !tokens, !square -> !tokens
  %v1 = nn.reshape %v0 : !tokens -> tensor<2x5x4x2xf32>
  %v = nn.transpose %v1 [0, 2, 1, 3] : tensor<2x5x4x2xf32> -> !heads
  %a0 = nn.attention %q, %k, %v scale 0.7 causal : !heads, !heads, !heads -> !heads
  %a1 = nn.transpose %a0 [0, 2, 1, 3] : !heads -> tensor<2x5x4x2xf32>
  %a = nn.reshape %a1 : tensor<2x5x4x2xf32> -> !tokens
  %p = nn.dot "bti,oi->bto" %a, %wproj : !tokens, !square -> !tokens
  %mid = nn.add %x, %p : !tokens

  %n2 = nn.layer_norm %mid from 2 epsilon 1.0e-5 : !tokens
  %u0 = nn.dot "bti,oi->bto" %n2, %wup : !tokens, tensor<32x8xf32> -> !hidden
  %u1 = nn.broadcast %bup [2] : tensor<32xf32> -> !hidden
  %u = nn.add %u0, %u1 : !hidden
  %g = nn.gelu_tanh %u : !hidden
  %d0 = nn.dot "bti,oi->bto" %g, %wdown : !hidden, tensor<8x32xf32> -> !tokens
  %d1 = nn.broadcast %bdown [2] : tensor<8xf32> -> !tokens
  %d = nn.add %d0, %d1 : !tokens
  %y = nn.add %mid, %d : !tokens
  nn.output "y" %y : !tokens

  %grads:9 = nn.grad %y seed %dy : !tokens
      wrt %x, %wq, %wk, %wv, %wproj, %wup, %wdown, %bup, %bdown
      : !tokens, !square, !square, !square, !square, tensor<32x8xf32>,
        tensor<8x32xf32>, tensor<32xf32>, tensor<8xf32>
  nn.output "dx" %grads#0 : !tokens
  nn.output "dwq" %grads#1 : !square
  nn.output "dwk" %grads#2 : !square
  nn.output "dwv" %grads#3 : !square
  nn.output "dwproj" %grads#4 : !square
  nn.output "dwup" %grads#5 : tensor<32x8xf32>
  nn.output "dwdown" %grads#6 : tensor<8x32xf32>
  nn.output "dbup" %grads#7 : tensor<32xf32>
  nn.output "dbdown" %grads#8 : tensor<8xf32>
  return
}
