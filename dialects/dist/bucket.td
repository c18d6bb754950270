#ifndef MESHWRIGHT_DIST_BUCKET_TD
#define MESHWRIGHT_DIST_BUCKET_TD

include "dialects/dist/attrs.td"

// A bucket lays ranks' blocks of several tensors end to end. It has a row for each distinct block,
// in row-major order over the mesh axes that split the tensors. Its mesh has their mesh's ranks, in
// the same order, and may divide an axis in two.

def Dist_PackOp : Op<Dist_Dialect, "pack",
    [Pure, SameOperandsAndResultElementType, Nn_Internal]> {
  let summary = "A bucket with each operand's block from its position on, and zeros between";
  let description = "The operands are split, and partial, over the same axes as the bucket.";
  let arguments = (ins Variadic<Nn_FloatTensor>:$inputs, DenseI64ArrayAttr:$positions,
                       Dist_ShardingAttr:$sharding);
  let results = (outs Nn_FloatTensor:$result);
  let assemblyFormat = [{
    $inputs `at` $positions `:` functional-type($inputs, $result) `to` qualified($sharding) attr-dict
  }];
  let hasVerifier = 1;
}

def Dist_UnpackOp : Op<Dist_Dialect, "unpack",
    [Pure, SameOperandsAndResultElementType, Nn_Internal]> {
  let summary = "The tensor whose blocks lie from `position` on in a bucket's whole rows";
  let arguments = (ins Nn_FloatTensor:$input, I64Attr:$position, Dist_ShardingAttr:$sharding);
  let results = (outs Nn_FloatTensor:$result);
  let assemblyFormat = [{
    $input `at` $position `:` type($input) `->` type($result) `to` qualified($sharding) attr-dict
  }];
  let hasVerifier = 1;
}

def Dist_AgainOp : Op<Dist_Dialect, "again", [Pure, SameOperandsAndResultType, Nn_Internal,
                                              DeclareOpInterfaceMethods<Nn_Shardable>]> {
  let summary = "Its operand, as a value from which nothing has been computed yet";
  let description = [{
    What is computed from it is not merged with equal ops of another `visit`. With a `count`, that
    runs for each of those micro-batches from `first`, even if the operand is the same for all.
  }];
  let arguments = (ins Nn_Tensor:$input, I64Attr:$visit, DefaultValuedAttr<I64Attr, "0">:$first,
                       DefaultValuedAttr<I64Attr, "0">:$count);
  let results = (outs Nn_Tensor:$result);
  let assemblyFormat = "$input `in` $visit attr-dict `:` type($result)";
}

#endif
