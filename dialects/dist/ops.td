#ifndef MESHWRIGHT_DIST_OPS_TD
#define MESHWRIGHT_DIST_OPS_TD

include "dialects/dist/attrs.td"
include "dialects/dist/bucket.td"
include "dialects/dist/local_map.td"
include "dialects/dist/micro_batch.td"

// Every op here returns its operand's value, laid out as `sharding` says.
class Dist_Op<string mnemonic, list<OpInterface> interfaces = []> : Op<Dist_Dialect, mnemonic,
    [Pure, SameOperandsAndResultType] #
    !foreach(interface, interfaces, DeclareOpInterfaceMethods<interface>)> {
  let arguments = (ins Nn_Tensor:$input, Dist_ShardingAttr:$sharding);
  let results = (outs Nn_Tensor:$result);
  let assemblyFormat = "$input `:` type($result) `to` qualified($sharding) attr-dict";
  let hasVerifier = 1;
}

def Dist_ShardOp : Dist_Op<"shard", [Nn_Shardable, Nn_Differentiable, Nn_Batchable, Nn_Identity]> {
  let summary = "Marks a value, and its gradient, with a sharding that spreads both ways";
  let description = [{
    ```mlir
    %marked = dist.shard %h : tensor<8x4xf32> to #dist.sharding<#mesh, [dp, ?]>
    ```
  }];
}

def Dist_ReshardOp : Dist_Op<"reshard", [Nn_Differentiable, Nn_Batchable, Nn_Identity]> {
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
def Dist_AllGatherOp : Dist_StepOp<"all_gather", "AllGather", "Undoes dimensions' minor splits">;
def Dist_ReduceScatterOp : Dist_StepOp<"reduce_scatter", "ReduceScatter",
    "Reduces a partial value, and splits dimensions further over the same axes">;
def Dist_AllToAllOp : Dist_StepOp<"all_to_all", "AllToAll",
    "Moves minor splits to other dimensions">;
def Dist_LocalSliceOp : Dist_StepOp<"local_slice", "LocalSlice",
    "Splits dimensions further, with no communication">;
def Dist_MakePartialOp : Dist_StepOp<"make_partial", "MakePartial",
    "Makes a value partial over more axes, or turns a sum into an average or back"> {
  let description = [{
    Nothing is communicated. Each element stays on one rank of the group, and the others get the
    reduction's identity in its place. An average keeps what is replicated on every rank.
  }];
}

// A step that follows no mesh axis, and may lead to another mesh. A partial value moves addend by
// addend.
class Dist_RoutedOp<string mnemonic, string kind, string text> : Dist_Op<mnemonic> {
  let summary = text;
  let extraClassDefinition = [{
    ::llvm::LogicalResult $cppClass::verify() {
      return verifyStep(*this, Step::Kind::}] # kind # [{, nullptr);
    }
  }];
}

def Dist_PermuteOp : Dist_RoutedOp<"permute", "Permute", "Moves whole tiles, one to one">;
def Dist_SendRecvOp : Dist_RoutedOp<"send_recv", "SendRecv",
    "Each rank fetches just what it lacks, from the holders that have sent the least">;

#endif
