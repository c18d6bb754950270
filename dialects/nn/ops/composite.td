#ifndef MESHWRIGHT_NN_COMPOSITE_TD
#define MESHWRIGHT_NN_COMPOSITE_TD

include "dialects/nn/base.td"

// Ops with a compact first derivative and a decomposition into primitives.

class Nn_CompositeOp<string mnemonic, list<Trait> traits = [], list<string> overridden = []>
    : Nn_PureOp<mnemonic, [Nn_Differentiable, Nn_Batchable],
                traits # [DeclareOpInterfaceMethods<Nn_Composite, overridden>]> {
  let results = (outs Nn_FloatTensor:$result);
}

class Nn_RowOp<string mnemonic> : Nn_CompositeOp<mnemonic, [SameOperandsAndResultType]> {
  let arguments = (ins Nn_FloatTensor:$input, I64Attr:$dim);
  let assemblyFormat = "$input `along` $dim attr-dict `:` type($result)";
}

def Nn_SoftmaxOp : Nn_RowOp<"softmax"> {
  let summary = "exp(x) / sum(exp(x)) along `dim`";
}

def Nn_LogSoftmaxOp : Nn_RowOp<"log_softmax"> {
  let summary = "x - log(sum(exp(x))) along `dim`";
}

class Nn_NormOp<string mnemonic>
    : Nn_CompositeOp<mnemonic, [SameOperandsAndResultType], ["countsAlong"]> {
  let description = "It spans the dimensions from `dim` on. A scale and a shift are separate ops.";
  let arguments = (ins Nn_FloatTensor:$input, I64Attr:$dim, F64Attr:$epsilon);
  let assemblyFormat = "$input `from` $dim `epsilon` $epsilon attr-dict `:` type($result)";
}

def Nn_LayerNormOp : Nn_NormOp<"layer_norm"> {
  let summary = "(x - mean) / sqrt(variance + epsilon)";
}

def Nn_RmsNormOp : Nn_NormOp<"rms_norm"> {
  let summary = "x / sqrt(mean(x * x) + epsilon)";
}

def Nn_CrossEntropyOp : Nn_CompositeOp<"cross_entropy",
    [AllElementTypesMatch<["logits", "result"]>]> {
  let summary = "Each token's -log_softmax(logits)[label], over the last dimension";
  let description = "A token whose label is `ignore` has no loss and no gradient.";
  let arguments = (ins Nn_FloatTensor:$logits, Nn_IndexTensor:$labels,
                       OptionalAttr<I64Attr>:$ignore);
  let assemblyFormat = [{
    $logits `,` $labels (`ignore` $ignore^)? attr-dict `:` type($logits) `,` type($labels) `->`
    type($result)
  }];
}

#endif
