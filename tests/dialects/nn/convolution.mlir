// RUN: dist-opt %s --split-input-file --verify-diagnostics | FileCheck %s
// RUN: dist-opt %s --split-input-file --verify-diagnostics --canonicalize \
// RUN:   | FileCheck %s --check-prefix=SIMPLE

!x = tensor<2x4x7xf32>
!w = tensor<6x2x3xf32>
!y = tensor<2x6x4xf32>
!pooled = tensor<2x4x4xf32>
!taps = tensor<2x4x4xi32>
%x = nn.input "x" : !x
%w = nn.input "w" : !w
// CHECK: nn.conv %{{.*}}, %{{.*}} strides [2] dilations [1] padding [-1] : tensor<2x4x7xf32>, tensor<6x2x3xf32> -> tensor<2x6x4xf32>
%y = nn.conv %x, %w strides [2] dilations [1] padding [-1] : !x, !w -> !y
// CHECK: nn.conv_transpose {{.*}} -> tensor<2x4x7xf32>
%dx = nn.conv_transpose %y, %w strides [2] dilations [1] padding [1] : !y, !w -> !x
// CHECK: nn.conv_weight {{.*}} -> tensor<6x2x3xf32>
%dw = nn.conv_weight %x, %y strides [2] dilations [1] padding [1] : !x, !y -> !w
// CHECK: nn.window_sum %{{.*}} window [3] strides [2] dilations [1] padding [1] : tensor<2x4x7xf32> -> tensor<2x4x4xf32>
%sum = nn.window_sum %x window [3] strides [2] dilations [1] padding [1] : !x -> !pooled
%spread = nn.window_spread %sum window [3] strides [2] dilations [1] padding [1] : !pooled -> !x
%taps = nn.window_argmax %x window [3] strides [2] dilations [1] padding [1] : !x -> !taps
// CHECK: nn.window_pick %{{.*}} at %{{.*}} window [3] {{.*}} : tensor<2x4x7xf32>, tensor<2x4x4xi32> -> tensor<2x4x4xf32>
%max = nn.window_pick %x at %taps window [3] strides [2] dilations [1] padding [1] : !x, !taps -> !pooled
%back = nn.window_place %max at %taps window [3] strides [2] dilations [1] padding [1] : !pooled, !taps -> !x

// -----
// A rank may hold no channels, or no rows.
// SIMPLE: %[[ZEROS:.*]] = nn.fill 0.000000e+00 : tensor<2x6x4xf32>
// SIMPLE: nn.output "y" %[[ZEROS]]
// SIMPLE: %[[NONE:.*]] = nn.fill -1 : tensor<2x4xi32>
// SIMPLE: nn.output "taps" %[[NONE]]
%x = nn.input "x" : tensor<2x0x7xf32>
%w = nn.input "w" : tensor<6x0x3xf32>
%y = nn.conv %x, %w strides [2] dilations [1] padding [1] : tensor<2x0x7xf32>, tensor<6x0x3xf32> -> tensor<2x6x4xf32>
nn.output "y" %y : tensor<2x6x4xf32>
%rows = nn.input "rows" : tensor<2x0xf32>
%taps = nn.window_argmax %rows window [3] strides [2] dilations [1] padding [1] : tensor<2x0xf32> -> tensor<2x4xi32>
nn.output "taps" %taps : tensor<2x4xi32>

// -----
%x = nn.input "x" : tensor<2x4x7xf32>
%w = nn.input "w" : tensor<5x2x3xf32>
// expected-error @+1 {{but has x [2, 4, 7], w [5, 2, 3] and y [2, 5, 4]}}
%y = nn.conv %x, %w strides [2] dilations [1] padding [1] : tensor<2x4x7xf32>, tensor<5x2x3xf32> -> tensor<2x5x4xf32>

// -----
%x = nn.input "x" : tensor<4xf32>
// expected-error @+1 {{with 1 to 3 spatial dimensions}}
%y = nn.conv_weight %x, %x strides [] dilations [] padding [] : tensor<4xf32>, tensor<4xf32> -> tensor<4xf32>

// -----
%x = nn.input "x" : tensor<2x2x7xf32>
// expected-error @+1 {{needs strides of 1 numbers in [1, 2147483647], but has [0]}}
%y = nn.conv_transpose %x, %x strides [0] dilations [1] padding [0] : tensor<2x2x7xf32>, tensor<2x2x7xf32> -> tensor<2x2x9xf32>

// -----
%x = nn.input "x" : tensor<2x7xf32>
// expected-error @+1 {{can change only the last 1 dimensions, but turns [2, 7] into [3, 4]}}
%y = nn.window_sum %x window [3] strides [2] dilations [1] padding [1] : tensor<2x7xf32> -> tensor<3x4xf32>

// -----
%x = nn.input "x" : tensor<2x7xf32>
%taps = nn.input "taps" : tensor<2x3xi32>
// expected-error @+1 {{needs a tap for each of [2, 4] windows, but has [2, 3]}}
%y = nn.window_pick %x at %taps window [3] strides [2] dilations [1] padding [1] : tensor<2x7xf32>, tensor<2x3xi32> -> tensor<2x4xf32>

// -----
%x = nn.input "x" : tensor<1x1x7xf32>
// expected-error @+1 {{has the windows of y [1, 1, 7]}}
%y = exec.convolution forward %x, %x strides [1] dilations [1] padding [3] and [2] : tensor<1x1x7xf32>, tensor<1x1x7xf32> -> tensor<1x1x7xf32>

// -----
%x = nn.input "x" : tensor<7xf32>
// expected-error @+1 {{stay within its input's 7 elements}}
%y = exec.strided %x by [2, 1] : tensor<7xf32> -> tensor<3x4xf32>
