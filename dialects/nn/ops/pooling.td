#ifndef MESHWRIGHT_NN_POOLING_TD
#define MESHWRIGHT_NN_POOLING_TD

include "dialects/nn/base.td"

// Ops on windows that slide over the last dimensions of a wide tensor. A narrow tensor has an element
// per window. Tap k of window i lies at `i * strides + k * dilations - padding`, for k below `window`,
// and is absent if that is outside the wide tensor. `taps` number a window's taps in row-major order.

class Nn_WindowOp<string mnemonic, dag tensors, string operands, list<OpInterface> interfaces,
                  list<Trait> traits> : Nn_PureOp<mnemonic,
    [Nn_Shardable, Nn_Positional, Nn_Batchable, Nn_Simplifiable, Nn_Indexed] # interfaces, traits> {
  let arguments = !con(tensors, (ins DenseI64ArrayAttr:$window, DenseI64ArrayAttr:$strides,
                                     DenseI64ArrayAttr:$dilations, DenseI64ArrayAttr:$padding));
  let assemblyFormat = operands # [{
    `window` $window `strides` $strides `dilations` $dilations `padding` $padding attr-dict `:`
    type(operands) `->` type($result)
  }];
}

class Nn_LinearWindowOp<string mnemonic, dag tensors, string operands, list<Trait> traits = []>
    : Nn_WindowOp<mnemonic, tensors, operands, [Nn_Differentiable],
                  traits # [AllElementTypesMatch<["input", "result"]>]>;

def Nn_TapTensor : StaticShapeTensorOf<[I32]>;

def Nn_WindowSumOp : Nn_LinearWindowOp<"window_sum", (ins Nn_FloatTensor:$input), "$input",
    [Nn_Costly]> {
  let summary = "The sum of each window";
  let description = [{
    ```mlir
    %y = nn.window_sum %x window [3, 3] strides [2, 2] dilations [1, 1] padding [1, 1]
        : tensor<8x4x32x32xf32> -> tensor<8x4x16x16xf32>
    ```
  }];
}

def Nn_WindowSpreadOp : Nn_LinearWindowOp<"window_spread", (ins Nn_FloatTensor:$input), "$input"> {
  let summary = "Adds each element to all of its window: the transpose of a window sum";
}

def Nn_WindowArgmaxOp : Nn_WindowOp<"window_argmax", (ins Nn_NumberTensor:$input), "$input", [],
    [Nn_Costly]> {
  let summary = "The tap of each window's last NaN, or else of its first maximum; -1 if it has none";
  let results = (outs Nn_TapTensor:$result);
}

def Nn_WindowPickOp : Nn_LinearWindowOp<"window_pick",
    (ins Nn_NumberTensor:$input, Nn_TapTensor:$taps), "$input `at` $taps"> {
  let summary = "One tap of each window, or zero if there is no such tap";
}

def Nn_WindowPlaceOp : Nn_LinearWindowOp<"window_place",
    (ins Nn_NumberTensor:$input, Nn_TapTensor:$taps), "$input `at` $taps"> {
  let summary = "Adds each element to one tap of its window: the transpose of a pick";
}

#endif
