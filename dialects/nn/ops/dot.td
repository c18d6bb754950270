#ifndef MESHWRIGHT_NN_DOT_TD
#define MESHWRIGHT_NN_DOT_TD

include "dialects/nn/base.td"

def Nn_DotOp : Nn_PureOp<"dot", [Nn_Shardable, Nn_Differentiable, Nn_Simplifiable, Nn_Batchable],
    [SameOperandsAndResultElementType,
     DeclareOpInterfaceMethods<Nn_Contraction, ["sumsAnything", "countsProducts"]>]> {
  let summary = "A general product of two tensors, in einsum notation";
  let description = [{
    A letter stands at most once in a term, and in at least two of the three terms. Letters that
    the result lacks are summed.

    ```mlir
    %y = nn.dot "bi,oi->bo" %x, %w : tensor<8x4xf32>, tensor<2x4xf32> -> tensor<8x2xf32>
    ```
  }];
  let arguments = (ins Nn_NumberTensor:$lhs, Nn_NumberTensor:$rhs, StrAttr:$equation);
  let assemblyFormat =
      "$equation $lhs `,` $rhs attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)";
  let extraClassDeclaration = [{
    /// The letters of the left operand, the right operand and the result.
    std::array<::llvm::StringRef, 3> getTerms();
  }];
}

#endif
