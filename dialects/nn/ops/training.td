#ifndef MESHWRIGHT_NN_TRAINING_TD
#define MESHWRIGHT_NN_TRAINING_TD

include "dialects/nn/base.td"

// Requests for derivatives and for training, which passes expand into ordinary ops.

def Nn_GradOp : Nn_Op<"grad", [], [Pure, AttrSizedOperandSegments]> {
  let summary = "The gradients of `output` with respect to each of `inputs`";
  let description = [{
    `seed` is the output's cotangent, and is all ones by default. The results are ordinary values,
    so they may be differentiated again.

    ```mlir
    %dw, %db = nn.grad %loss : tensor<f32> wrt %w, %b : tensor<4x4xf32>, tensor<4xf32>
    ```
  }];
  let arguments = (ins Nn_FloatTensor:$output, Optional<Nn_FloatTensor>:$seed,
                       Variadic<Nn_FloatTensor>:$inputs);
  let results = (outs Variadic<Nn_FloatTensor>:$gradients);
  let assemblyFormat = [{
    $output (`seed` $seed^)? `:` type($output) custom<SeedType>(ref($seed), ref(type($output)),
    type($seed)) `wrt` $inputs attr-dict `:` type($inputs)
    custom<SameTypes>(ref(type($inputs)), type($gradients))
  }];
  let hasVerifier = 1;
}

def Nn_MinimizeOp : Nn_Op<"minimize"> {
  let summary = "Trains the parameters to minimize `loss`";
  let description = [{
    `optimizer` is the text of a plan's `optimizer` message.

    ```mlir
    nn.minimize %loss "adamw { lr: 1e-3 } clip_norm: 1" : tensor<f32>
    ```
  }];
  let arguments = (ins 0DTensorOf<[F32, F64]>:$loss, StrAttr:$optimizer);
  let assemblyFormat = "$loss $optimizer attr-dict `:` type($loss)";
}

def Nn_GradientOp : Nn_Op<"gradient", [Nn_Shardable], [SameTypeOperands]> {
  let summary = "Hands the loss's gradient for a parameter to the optimizer";
  let arguments = (ins Nn_FloatTensor:$parameter, Nn_FloatTensor:$value);
  let assemblyFormat = "$value `of` $parameter attr-dict `:` type($value)";
  let hasVerifier = 1;
}

#endif
