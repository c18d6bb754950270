#ifndef MESHWRIGHT_NN_REDUCTION_TD
#define MESHWRIGHT_NN_REDUCTION_TD

include "dialects/nn/base.td"

def Nn_ReduceOp : Nn_PureOp<"reduce",
    [Nn_Shardable, Nn_Differentiable, Nn_Batchable, Nn_Simplifiable],
    [SameOperandsAndResultElementType]> {
  let summary = "Combines the elements along `dims`, which increase, and drops those dimensions";
  let description = "Elements that tie for a maximum or a minimum share its gradient equally.";
  let arguments = (ins Nn_NumberTensor:$input, Nn_Reduction:$kind, DenseI64ArrayAttr:$dims);
  let assemblyFormat = "$kind $input `over` $dims attr-dict `:` type($input) `->` type($result)";
}

def Nn_CumsumOp : Nn_PureOp<"cumsum", [Nn_Shardable, Nn_Differentiable, Nn_Batchable],
    [SameOperandsAndResultType, Nn_Growing]> {
  let summary = "Running sums along `dim`, each including its own element";
  let arguments = (ins Nn_NumberTensor:$input, I64Attr:$dim);
  let assemblyFormat = "$input `along` $dim attr-dict `:` type($result)";
}

#endif
