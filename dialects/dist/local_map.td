#ifndef MESHWRIGHT_DIST_LOCAL_MAP_TD
#define MESHWRIGHT_DIST_LOCAL_MAP_TD

include "dialects/dist/attrs.td"

// The one place where a model speaks of what a single rank holds.

def Dist_ShardingList : TypedArrayAttrBase<Dist_ShardingAttr, "a list of shardings">;

def Dist_LocalMapOp : Op<Dist_Dialect, "local_map", [RecursiveMemoryEffects]> {
  let summary = "Runs a body on each rank's pieces of the inputs";
  let description = [{
    The body's arguments are the pieces. What it yields are the pieces of the results, which lie as
    `out` says. Where ranks hold pieces of different shapes, there is a body for each list of shapes.

    An entry of `in` whose dimensions are all `?`, or a missing list, takes what the model so far
    gives the input. Any other must agree with that, unless `reshard_inputs` is set.

    ```mlir
    %loss = dist.local_map %x : tensor<8xf32> out [#dist.sharding<#mesh, [], partial avg dp>]
        -> tensor<f32> {
    ^piece(%mine: tensor<4xf32>):
      %sum = nn.reduce sum %mine over [0] : tensor<4xf32> -> tensor<f32>
      dist.yield %sum : tensor<f32>
    }
    ```
  }];
  let arguments = (ins Variadic<Nn_Tensor>:$inputs, OptionalAttr<Dist_ShardingList>:$in_shardings,
                       Dist_ShardingList:$out_shardings, UnitAttr:$reshard_inputs);
  let results = (outs Variadic<Nn_Tensor>:$outputs);
  let regions = (region VariadicRegion<SizedRegion<1>>:$bodies);
  let assemblyFormat = [{
    ($inputs^ `:` type($inputs))? (`in` $in_shardings^)? (`reshard_inputs` $reshard_inputs^)?
    `out` $out_shardings `->` type($outputs) attr-dict-with-keyword $bodies
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    MeshAttr getMesh();
  }];
}

class Dist_BodyOp<string mnemonic, list<Trait> traits = []>
    : Op<Dist_Dialect, mnemonic, traits # [Pure, HasParent<"LocalMapOp">]>;

def Dist_YieldOp : Dist_BodyOp<"yield", [Terminator]> {
  let summary = "The rank's pieces of the results";
  let arguments = (ins Variadic<Nn_Tensor>:$pieces);
  let assemblyFormat = "$pieces attr-dict `:` type($pieces)";
}

// An op on the group of ranks that differ only along the mesh axis `axis`. Every body has the same
// collectives in the same order.
class Dist_GroupOp<string mnemonic, string text, dag own, string syntax, list<Trait> traits>
    : Dist_BodyOp<mnemonic, traits> {
  let summary = text;
  let arguments = !con((ins Nn_Tensor:$input, StrAttr:$axis), own);
  let results = (outs Nn_Tensor:$result);
  let assemblyFormat = "$input " # syntax # " `over` $axis attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def Dist_CoordinateOp : Dist_BodyOp<"coordinate"> {
  let summary = "The rank's position along a mesh axis";
  let arguments = (ins StrAttr:$axis);
  let results = (outs 0DTensorOf<[I64]>:$result);
  let assemblyFormat = "$axis attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Dist_GroupReduceOp : Dist_GroupOp<"group_reduce", "Combines the group's values: an all-reduce",
    (ins Nn_Reduction:$kind), "`by` $kind", [SameOperandsAndResultType]>;
def Dist_GroupGatherOp : Dist_GroupOp<"group_gather", "Joins the group's values: an all-gather",
    (ins I64Attr:$dim), "`along` $dim", [SameOperandsAndResultElementType]>;
def Dist_GroupScatterOp : Dist_GroupOp<"group_scatter",
    "Sums the group's values, and deals the sum out in equal blocks: a reduce-scatter",
    (ins I64Attr:$dim), "`along` $dim", [SameOperandsAndResultElementType]>;
def Dist_GroupExchangeOp : Dist_GroupOp<"group_exchange",
    "Sends equal blocks of `split` to the members, who join them along `join`: an all-to-all",
    (ins I64Attr:$split, I64Attr:$join), "`split` $split `join` $join",
    [SameOperandsAndResultElementType]>;
def Dist_GroupShiftOp : Dist_GroupOp<"group_shift",
    "Passes each value `shift` members on, around a ring",
    (ins SI64Attr:$shift), "`by` $shift", [SameOperandsAndResultElementType]>;

#endif
