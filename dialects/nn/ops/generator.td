#ifndef MESHWRIGHT_NN_GENERATOR_TD
#define MESHWRIGHT_NN_GENERATOR_TD

include "dialects/nn/base.td"

// Tensors that are made from nothing.

def Nn_FillOp : Nn_PureOp<"fill", [Nn_Shardable, Nn_Indexed, Nn_Repeat]> {
  let summary = "One value everywhere: `nn.fill 0.5 : tensor<8xf32>`";
  let arguments = (ins TypedAttrInterface:$value);
  let hasCustomAssemblyFormat = 1;
}

def Nn_ConstantOp : Nn_PureOp<"constant", [Nn_Shardable, Nn_Simplifiable]> {
  let summary = "Listed values: `nn.constant dense<[1, 2]> : tensor<2xi64>`";
  let arguments = (ins ElementsAttr:$value);
  let hasCustomAssemblyFormat = 1;
}

def Nn_IotaOp : Nn_PureOp<"iota", [Nn_Shardable, Nn_Indexed]> {
  let summary = "The vector 0, 1, 2, ...";
  let results = (outs Nn_IndexTensor:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

#endif
