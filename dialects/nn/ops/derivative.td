#ifndef MESHWRIGHT_NN_DERIVATIVE_TD
#define MESHWRIGHT_NN_DERIVATIVE_TD

include "dialects/nn/base.td"

// Requests for derivatives, with respect to any earlier values. Their results are ordinary values,
// so they nest to any depth. With `{create_graph = false}` no gradient flows through the results.
// A variable on which the output does not depend is an error, unless `{allow_unused}` asks for zeros.
class Nn_DerivativeOp<string mnemonic, dag own, list<Trait> traits = []>
    : Nn_Op<mnemonic, [Nn_Derivative, Nn_Batchable], traits # [Pure]> {
  let arguments = !con(own, (ins DefaultValuedAttr<BoolAttr, "true">:$create_graph,
                                 UnitAttr:$allow_unused));
  let hasVerifier = 1;
}

def Nn_GradOp : Nn_DerivativeOp<"grad", (ins Nn_FloatTensor:$output, Optional<Nn_FloatTensor>:$seed,
    Variadic<Nn_FloatTensor>:$inputs), [AttrSizedOperandSegments]> {
  let summary = "The gradients of `output` with respect to each of `inputs`: reverse mode";
  let description = [{
    `seed` is the output's cotangent, and is all ones by default.

    ```mlir
    %dw, %db = nn.grad %loss : tensor<f32> wrt %w, %b : tensor<4x4xf32>, tensor<4xf32>
    ```
  }];
  let results = (outs Variadic<Nn_FloatTensor>:$gradients);
  let assemblyFormat = [{
    $output (`seed` $seed^)? `:` type($output) custom<SeedType>(ref($seed), ref(type($output)),
    type($seed)) `wrt` $inputs attr-dict `:` type($inputs)
    custom<SameTypes>(ref(type($inputs)), type($gradients))
  }];
}

def Nn_JvpOp : Nn_DerivativeOp<"jvp", (ins Nn_FloatTensor:$output, Variadic<Nn_FloatTensor>:$inputs,
    Variadic<Nn_FloatTensor>:$tangents),
    [SameVariadicOperandSize, AllTypesMatch<["output", "result"]>]> {
  let summary = "How `output` changes as `inputs` move along `tangents`: forward mode";
  let description = [{
    ```mlir
    %dy = nn.jvp %y : tensor<4xf32> wrt %x along %v : tensor<2xf32>
    ```
  }];
  let results = (outs Nn_FloatTensor:$result);
  let assemblyFormat = [{
    $output `:` type($output) `wrt` $inputs `along` $tangents attr-dict `:` type($inputs)
    custom<SameTypes>(ref(type($inputs)), type($tangents))
  }];
}

// The first `batch_dims` dimensions of the output and of the input count samples, and the model
// must not mix those. The graph's size does not grow with the number of elements in a sample.
class Nn_PerSampleOp<string mnemonic, list<Trait> traits = []> : Nn_DerivativeOp<mnemonic,
    (ins Nn_FloatTensor:$output, Nn_FloatTensor:$input, DefaultValuedAttr<I64Attr, "0">:$batch_dims),
    traits> {
  let results = (outs Nn_FloatTensor:$result);
}

def Nn_JacobianOp : Nn_PerSampleOp<"jacobian"> {
  let summary = "All first derivatives, as [batch..., output..., input...]";
  let description = "It takes the mode that needs fewer directions.";
  let assemblyFormat =
      "$output `:` type($output) `wrt` $input attr-dict `:` type($input) `->` type($result)";
}

def Nn_LaplacianOp : Nn_PerSampleOp<"laplacian", [AllTypesMatch<["output", "result"]>]> {
  let summary = "For each element of `output`, the sum of its second derivatives by `input`'s";
  let assemblyFormat = "$output `:` type($output) `wrt` $input attr-dict `:` type($input)";
}

def Nn_WatchOp : Nn_Op<"watch", [Nn_Differentiable, Nn_Batchable],
    [SameOperandsAndResultType, Nn_Identity]> {
  let summary = "Its operand as a variable of its own, which no simplification merges with another";
  let arguments = (ins Nn_FloatTensor:$input);
  let results = (outs Nn_FloatTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
}

#endif
