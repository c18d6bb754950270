#ifndef MESHWRIGHT_NN_ATTENTION_TD
#define MESHWRIGHT_NN_ATTENTION_TD

include "dialects/nn/base.td"

class Nn_AttendingOp<string mnemonic, list<OpInterface> interfaces, list<Trait> traits,
                     dag more = (ins)>
    : Nn_PureOp<mnemonic, interfaces, traits # [
        AllElementTypesMatch<["query", "key", "value", "result"]>,
        DeclareOpInterfaceMethods<Nn_Contraction, ["estimateFlops", "getNumMultiplied"]>]> {
  let arguments = !con((ins Nn_FloatTensor:$query, Nn_FloatTensor:$key, Nn_FloatTensor:$value), more,
                       (ins Variadic<Nn_Tensor>:$masks, F64Attr:$scale, UnitAttr:$causal,
                            UnitAttr:$zero_nans));
  let results = (outs Nn_FloatTensor:$result);
  string commonFormat = [{
    operands `scale` $scale (`causal` $causal^)? (`zero_nans` $zero_nans^)? attr-dict `:`
    type(operands) `->` type($result)
  }];
  let assemblyFormat = commonFormat;
  let extraClassDeclaration = [{
    /// The mask that is added to the scores; or null.
    ::mlir::Value getMask() {
      return getMasks().empty() || typeOf(getMasks().front()).getElementType().isInteger()
                 ? ::mlir::Value() : getMasks().front();
    }
    /// The mask of the weights that are kept; or null.
    ::mlir::Value getKept() {
      return getMasks().size() > (getMask() ? 1 : 0) ? getMasks().back() : ::mlir::Value();
    }
  }];
  let extraClassDefinition = [{
    unsigned $cppClass::getNumMultiplied() { return getNumOperands() - getMasks().size(); }
  }];
}

def Nn_AttentionOp : Nn_AttendingOp<"attention", [Nn_Differentiable, Nn_Batchable],
    [DeclareOpInterfaceMethods<Nn_Composite, ["getOuterRule"]>]> {
  let summary = "softmax(scale * query * key^T + mask) * value";
  let description = [{
    The operands are [batch..., queries, d], [batch..., keys, d] and [batch..., keys, e]. Two masks
    of [batch..., queries, keys] may follow, in this order: floats that are added to the scores, and
    bools outside of which the softmax's result is set to 0, for dropout. With `causal`, query i
    sees the keys up to i. With `zero_nans`, a query that sees no key gives zeros rather than NaN.
  }];
}

def Nn_TiledAttentionOp : Nn_AttendingOp<"tiled_attention", [Nn_Differentiable, Nn_Shardable],
    [Nn_Internal]> {
  let summary = "An `nn.attention` that stays whole, and has only a first derivative";
}

def Nn_TiledAttentionGradOp : Nn_AttendingOp<"tiled_attention_grad", [Nn_Shardable], [Nn_Internal],
    (ins Nn_FloatTensor:$output, Nn_FloatTensor:$output_gradient, I64Attr:$position)> {
  let summary = "The gradient of the query, the key or the value: of the operand at `position`";
  let assemblyFormat = "$position `of`" # commonFormat;
}

#endif
