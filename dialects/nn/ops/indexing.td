#ifndef MESHWRIGHT_NN_INDEXING_TD
#define MESHWRIGHT_NN_INDEXING_TD

include "dialects/nn/base.td"

// Ops whose positions are data. An index outside [0, size) fails the step.

def Nn_GatherOp : Nn_PureOp<"gather",
    [Nn_Shardable, Nn_Positional, Nn_Differentiable, Nn_Batchable, Nn_Indexed, Nn_Lookup],
    [AllElementTypesMatch<["table", "result"]>, Nn_Moving, Nn_Picking]> {
  let summary = "Picks entries of `table` along `dim`";
  let description = [{
    The first `batch_dims` dimensions of the table and the indices correspond. The result's shape
    is the table's, with `dim` replaced by the other dimensions of the indices.

    ```mlir
    %e = nn.gather %table[%ids] along 0 : tensor<50x8xf32>, tensor<4xi64> -> tensor<4x8xf32>
    ```
  }];
  let arguments = (ins Nn_Tensor:$table, Nn_IndexTensor:$indices, I64Attr:$dim,
                       DefaultValuedAttr<I64Attr, "0">:$batch_dims);
  let assemblyFormat = [{
    $table `[` $indices `]` `along` $dim attr-dict `:` type($table) `,` type($indices) `->`
    type($result)
  }];
}

def Nn_ScatterAddOp : Nn_PureOp<"scatter_add",
    [Nn_Shardable, Nn_Positional, Nn_Differentiable, Nn_Batchable, Nn_Simplifiable, Nn_Lookup],
    [AllElementTypesMatch<["updates", "result"]>]> {
  let summary = "Adds `updates` into zeros, in index order: the transpose of a gather";
  let arguments = (ins Nn_NumberTensor:$updates, Nn_IndexTensor:$indices, I64Attr:$dim,
                       DefaultValuedAttr<I64Attr, "0">:$batch_dims);
  let assemblyFormat = [{
    $updates `at` $indices `along` $dim attr-dict `:` type($updates) `,` type($indices) `->`
    type($result)
  }];
}

def Nn_CheckIndexOp : Nn_Op<"check_index", [Nn_Shardable, Nn_Elementwise],
    [Pure, SameOperandsAndResultType]> {
  let summary = "Its operand, whose elements must lie in [0, `bound`)";
  let description = "`subject` says what they index, for the message.";
  let arguments = (ins Nn_IndexTensor:$indices, I64Attr:$bound, StrAttr:$subject);
  let results = (outs Nn_IndexTensor:$result);
  let assemblyFormat = "$indices `below` $bound $subject attr-dict `:` type($result)";
}

#endif
