#ifndef MESHWRIGHT_DIST_OPS_TD
#define MESHWRIGHT_DIST_OPS_TD

include "dialects/dist/attrs.td"

// Every op here returns its operand's value, laid out as `sharding` says.
class Dist_Op<string mnemonic, list<OpInterface> interfaces = []> : Op<Dist_Dialect, mnemonic,
    [Pure, SameOperandsAndResultType] #
    !foreach(interface, interfaces, DeclareOpInterfaceMethods<interface>)> {
  let arguments = (ins Nn_Tensor:$input, Dist_ShardingAttr:$sharding);
  let results = (outs Nn_Tensor:$result);
  let assemblyFormat = "$input `:` type($result) `to` qualified($sharding) attr-dict";
  let hasVerifier = 1;
}

def Dist_ShardOp : Dist_Op<"shard", [Nn_Shardable, Nn_Differentiable]> {
  let summary = "Marks a value, and its gradient, with a sharding that spreads both ways";
  let description = [{
    ```mlir
    %marked = dist.shard %h : tensor<8x4xf32> to #dist.sharding<#mesh, [dp, ?]>
    ```
  }];
}

def Dist_ReshardOp : Dist_Op<"reshard", [Nn_Differentiable]> {
  let summary = "Changes a value's sharding to any other. Nothing spreads to its operand";
}

// One step of a reshard. The operand's sharding must differ from the result's by just that step,
// over the mesh axes named by `axes`.
class Dist_StepOp<string mnemonic, string kind, string text> : Dist_Op<mnemonic> {
  let summary = text;
  let arguments = (ins Nn_Tensor:$input, StrArrayAttr:$axes, Dist_ShardingAttr:$sharding);
  let assemblyFormat = "$input `over` $axes `:` type($result) `to` qualified($sharding) attr-dict";
  let extraClassDefinition = [{
    ::llvm::LogicalResult $cppClass::verify() {
      return verifyStep(*this, Step::Kind::}] # kind # [{, getAxes());
    }
  }];
}

def Dist_AllReduceOp : Dist_StepOp<"all_reduce", "AllReduce", "Reduces a partial value">;
def Dist_AllGatherOp : Dist_StepOp<"all_gather", "AllGather", "Undoes a dimension's minor split">;
def Dist_ReduceScatterOp : Dist_StepOp<"reduce_scatter", "ReduceScatter",
    "Reduces a partial value, and splits a dimension further over the same axis">;
def Dist_AllToAllOp : Dist_StepOp<"all_to_all", "AllToAll",
    "Moves a minor split to another dimension, or changes a dimension's block lengths">;
def Dist_LocalSliceOp : Dist_StepOp<"local_slice", "LocalSlice",
    "Splits a dimension further, with no communication">;
def Dist_MakePartialOp : Dist_StepOp<"make_partial", "MakePartial",
    "Leaves the value on the first rank of each group, and the reduction's identity on the others">;

#endif
