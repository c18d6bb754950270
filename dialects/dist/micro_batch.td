#ifndef MESHWRIGHT_DIST_MICRO_BATCH_TD
#define MESHWRIGHT_DIST_MICRO_BATCH_TD

include "dialects/dist/attrs.td"

// The edges of the loop over micro-batches. An op that depends on a `micro_index` or a `micro_take`
// runs once for each of the `count` micro-batches from `first`, which are those of one shape.
// What follows from a `micro_stack` or a `micro_reduce` runs once again.
class Dist_MicroOp<string mnemonic, string text, dag own, string syntax, list<Trait> traits = []>
    : Op<Dist_Dialect, mnemonic,
         traits # [Pure, Nn_Internal, DeclareOpInterfaceMethods<Nn_Shardable>]> {
  let summary = text;
  let arguments = !con(own, (ins I64Attr:$first, I64Attr:$count));
  let results = (outs Nn_Tensor:$result);
  let assemblyFormat = "`from` $first `count` $count " # syntax # " type($result)";
  let hasVerifier = 1;
}

def Dist_MicroIndexOp : Dist_MicroOp<"micro_index", "The micro-batch's number, less `first`",
    (ins), "attr-dict `:`">;
def Dist_MicroTakeOp : Dist_MicroOp<"micro_take",
    "The micro-batch's index of `dim`, which has size `count` and is dropped",
    (ins Nn_Tensor:$input, I64Attr:$dim), "$input `along` $dim attr-dict `:` type($input) `->`",
    [Nn_Moving]>;
def Dist_MicroStackOp : Dist_MicroOp<"micro_stack", "Each micro-batch's value, along a new first dimension",
    (ins Nn_Tensor:$input), "$input attr-dict `:` type($input) `->`", [Nn_Moving]>;
def Dist_MicroReduceOp : Dist_MicroOp<"micro_reduce", "Combines the micro-batches' values",
    (ins Nn_NumberTensor:$input, Nn_Reduction:$kind), "$kind $input attr-dict `:` type($input) `->`">;

#endif
