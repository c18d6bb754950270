#ifndef MESHWRIGHT_NN_VIEW_TD
#define MESHWRIGHT_NN_VIEW_TD

include "dialects/nn/base.td"

// Ops that move elements by their position alone.

class Nn_MoveOp<string mnemonic, list<OpInterface> interfaces> : Nn_PureOp<mnemonic,
    [Nn_Shardable, Nn_Differentiable, Nn_Batchable, Nn_Simplifiable] # interfaces,
    [SameOperandsAndResultElementType]>;

class Nn_ViewOp<string mnemonic, string syntax, list<OpInterface> interfaces = []>
    : Nn_MoveOp<mnemonic, interfaces # [Nn_View]> {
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

def Nn_BroadcastOp : Nn_ViewOp<"broadcast", "$dims", [Nn_Repeat]> {
  let summary = "Repeats the input along new dimensions";
  let description = "Input dimension i becomes result dimension `dims[i]`; `dims` increases.";
  let arguments = (ins Nn_Tensor:$input, DenseI64ArrayAttr:$dims);
}

def Nn_SliceOp : Nn_ViewOp<"slice", "`from` $starts `by` $steps", [Nn_Positional]> {
  let summary = "Result index i is input index `starts + i * steps`. A step may be negative";
  let arguments = (ins Nn_Tensor:$input, DenseI64ArrayAttr:$starts, DenseI64ArrayAttr:$steps);
}

def Nn_PadOp : Nn_MoveOp<"pad", [Nn_Positional, Nn_Indexed, Nn_Moving]> {
  let summary = "Zeros, with input index i at `starts + i * steps`: the transpose of a slice";
  let arguments = (ins Nn_Tensor:$input, DenseI64ArrayAttr:$starts, DenseI64ArrayAttr:$steps);
  let assemblyFormat =
      "$input `from` $starts `by` $steps attr-dict `:` type($input) `->` type($result)";
}

def Nn_ConcatOp : Nn_MoveOp<"concat", [Nn_Positional, Nn_Indexed, Nn_Moving]> {
  let summary = "Joins tensors along one dimension";
  let arguments = (ins Variadic<Nn_Tensor>:$inputs, I64Attr:$dim);
  let assemblyFormat = "$inputs `along` $dim attr-dict `:` type($inputs) `->` type($result)";
}

def Nn_RollOp : Nn_PureOp<"roll",
    [Nn_Shardable, Nn_Positional, Nn_Differentiable, Nn_Batchable, Nn_Simplifiable, Nn_Moving],
    [SameOperandsAndResultType]> {
  let summary = "Moves index i along `dim` to i + `shift`, wrapping around";
  let arguments = (ins Nn_Tensor:$input, SI64Attr:$shift, I64Attr:$dim);
  let assemblyFormat = "$input `by` $shift `along` $dim attr-dict `:` type($result)";
}

#endif
