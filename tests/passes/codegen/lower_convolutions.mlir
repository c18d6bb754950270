// RUN: dist-opt %s --lower-convolutions | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: dist-opt %s --target-cuda --lower-convolutions | FileCheck %s --check-prefixes=CHECK,CUDA

!x = tensor<8x8x32xf32>
!w = tensor<8x8x3xf32>
!long = tensor<5x8x67108864xf32>

exec.rank_class [0] {
  exec.task "eval" {
    // CHECK: %[[X:.*]] = nn.input "x"
    // CHECK: %[[W:.*]] = nn.input "w"
    %x = nn.input "x" : !x
    %w = nn.input "w" : !w

    // The last window ends with x, so either padding after it will do.
    // CPU-NEXT: exec.convolution forward %[[X]], %[[W]] strides [2] dilations [1] padding [1] and [0]
    // CUDA-NEXT: exec.convolution forward %[[X]], %[[W]] strides [2] dilations [1] padding [1] and [1]
    %halved = nn.conv %x, %w strides [2] dilations [1] padding [1] : !x, !w -> tensor<8x8x16xf32>

    // cuDNN pads both ends alike.
    // CPU-NEXT: exec.convolution weight_gradient %[[X]], %[[X]] {{.*}} padding [2] and [0]
    // CUDA-NEXT: %[[PADDED:.*]] = nn.pad %[[X]] from [0, 0, 2] {{.*}} -> tensor<8x8x34xf32>
    // CUDA-NEXT: exec.convolution weight_gradient %[[PADDED]], %[[X]] {{.*}} padding [0] and [0]
    %causal = nn.conv_weight %x, %x strides [1] dilations [1] padding [2] : !x, !x -> !w

    // No library takes a negative padding.
    // CHECK-NEXT: %[[PART:.*]] = exec.convolution input_gradient {{.*}} padding [0] and [0] {{.*}} -> tensor<8x8x34xf32>
    // CHECK-NEXT: nn.pad %[[PART]] from [0, 0, 3] {{.*}} -> tensor<8x8x37xf32>
    %shifted = nn.conv_transpose %x, %w strides [1] dilations [1] padding [-3] : !x, !w -> tensor<8x8x37xf32>

    // float64 is a product with a view of the windows.
    // CHECK: %[[WINDOWS:.*]] = exec.strided %{{.*}} by [132, 66, 33, 1, 2] : tensor<8x2x2x33xf64> -> tensor<8x2x2x3x16xf64>
    // CHECK: nn.dot "abcd,eacdf->eabf" %{{.*}}, %[[WINDOWS]]
    %x64 = nn.input "x64" : tensor<8x4x32xf64>
    %w64 = nn.input "w64" : tensor<6x2x3xf64>
    %y64 = nn.conv %x64, %w64 strides [2] dilations [1] padding [1] : tensor<8x4x32xf64>, tensor<6x2x3xf64> -> tensor<8x6x16xf64>

    // Five samples of 2^29 elements go in slices of two.
    // CHECK-COUNT-2: exec.convolution forward {{.*}} -> tensor<2x8x67108864xf32>
    // CHECK: exec.convolution forward {{.*}} -> tensor<1x8x67108864xf32>
    // CHECK-NEXT: nn.concat
    %long = nn.input "long" : !long
    %same = nn.conv %long, %w strides [1] dilations [1] padding [1] : !long, !w -> !long
    // CHECK-COUNT-3: exec.convolution weight_gradient {{.*}} -> tensor<8x8x3xf32>
    // CHECK-COUNT-2: nn.add
    %summed = nn.conv_weight %long, %long strides [1] dilations [1] padding [1] : !long, !long -> !w
  }
}
