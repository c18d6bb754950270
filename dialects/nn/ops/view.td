#ifndef MESHWRIGHT_NN_VIEW_TD
#define MESHWRIGHT_NN_VIEW_TD

include "dialects/nn/base.td"

// Ops that move elements by their position alone.

class Nn_ViewOp<string mnemonic, string syntax> : Nn_PureOp<mnemonic,
    [Nn_Shardable, Nn_Differentiable, Nn_Simplifiable, Nn_View],
    [SameOperandsAndResultElementType]> {
  let assemblyFormat = "$input " # syntax # " attr-dict `:` type($input) `->` type($result)";
}

def Nn_ReshapeOp : Nn_ViewOp<"reshape", ""> {
  let summary = "The same elements, in row-major order, in another shape";
  let arguments = (ins Nn_Tensor:$input);
}

def Nn_TransposeOp : Nn_ViewOp<"transpose", "$permutation"> {
  let summary = "Result dimension i is input dimension `permutation[i]`";
  let arguments = (ins Nn_Tensor:$input, DenseI64ArrayAttr:$permutation);
}

def Nn_BroadcastOp : Nn_ViewOp<"broadcast", "$dims"> {
  let summary = "Repeats the input along new dimensions";
  let description = "Input dimension i becomes result dimension `dims[i]`; `dims` increases.";
  let arguments = (ins Nn_Tensor:$input, DenseI64ArrayAttr:$dims);
}

def Nn_SliceOp : Nn_ViewOp<"slice", "`from` $starts `by` $steps"> {
  let summary = "Result index i is input index `starts + i * steps`. A step may be negative";
  let arguments = (ins Nn_Tensor:$input, DenseI64ArrayAttr:$starts, DenseI64ArrayAttr:$steps);
}

def Nn_PadOp : Nn_PureOp<"pad", [Nn_Shardable, Nn_Differentiable, Nn_Simplifiable, Nn_Indexed],
    [SameOperandsAndResultElementType]> {
  let summary = "Zeros, with input index i at `starts + i * steps`: the transpose of a slice";
  let arguments = (ins Nn_Tensor:$input, DenseI64ArrayAttr:$starts, DenseI64ArrayAttr:$steps);
  let assemblyFormat =
      "$input `from` $starts `by` $steps attr-dict `:` type($input) `->` type($result)";
}

def Nn_ConcatOp : Nn_PureOp<"concat",
    [Nn_Shardable, Nn_Differentiable, Nn_Simplifiable, Nn_Indexed],
    [SameOperandsAndResultElementType]> {
  let summary = "Joins tensors along one dimension";
  let arguments = (ins Variadic<Nn_Tensor>:$inputs, I64Attr:$dim);
  let assemblyFormat = "$inputs `along` $dim attr-dict `:` type($inputs) `->` type($result)";
}

#endif
