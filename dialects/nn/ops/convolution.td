#ifndef MESHWRIGHT_NN_CONVOLUTION_TD
#define MESHWRIGHT_NN_CONVOLUTION_TD

include "dialects/nn/base.td"

// The three derivatives of one trilinear form, the sum of
//
//   x[n, g * C + c, i * strides + k * dilations - padding] * w[g * O + o, c, k] * y[n, g * O + o, i]
//
// in which i and k have a coordinate per spatial dimension. The number of groups follows from the
// shapes. `padding` is the leading one and has any sign. The sizes of x and y are independent: what
// lies outside x counts as zero.

class Nn_ConvolutionOp<string mnemonic, string lhs, string rhs> : Nn_PureOp<mnemonic,
    [Nn_Shardable, Nn_Positional, Nn_Differentiable, Nn_Batchable, Nn_Simplifiable, Nn_Contraction],
    [SameOperandsAndResultElementType]> {
  let arguments = !con(!dag(ins, [Nn_FloatTensor, Nn_FloatTensor], [lhs, rhs]),
      (ins DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations, DenseI64ArrayAttr:$padding));
  let assemblyFormat = "$" # lhs # " `,` $" # rhs #
      " `strides` $strides `dilations` $dilations `padding` $padding attr-dict `:` type($" # lhs #
      ") `,` type($" # rhs # ") `->` type($result)";
}

def Nn_ConvOp : Nn_ConvolutionOp<"conv", "x", "w"> {
  let summary = "A convolution, as PyTorch means it: y from x and w";
  let description = [{
    ```mlir
    %y = nn.conv %x, %w strides [2, 2] dilations [1, 1] padding [1, 1]
        : tensor<8x3x32x32xf32>, tensor<16x3x3x3xf32> -> tensor<8x16x16x16xf32>
    ```
  }];
}

def Nn_ConvTransposeOp : Nn_ConvolutionOp<"conv_transpose", "y", "w"> {
  let summary = "A transposed convolution, which is the gradient of a convolution's input: x from y and w";
}

def Nn_ConvWeightOp : Nn_ConvolutionOp<"conv_weight", "x", "y"> {
  let summary = "The gradient of a convolution's weight: w from x and y";
}

#endif
