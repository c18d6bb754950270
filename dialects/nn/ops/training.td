#ifndef MESHWRIGHT_NN_TRAINING_TD
#define MESHWRIGHT_NN_TRAINING_TD

include "dialects/nn/base.td"

// Requests for training, which passes expand into ordinary ops.

def Nn_MinimizeOp : Nn_Op<"minimize"> {
  let summary = "Trains the parameters to minimize `loss`";
  let description = [{
    `optimizer` is the text of a plan's `optimizer` message.

    ```mlir
    nn.minimize %loss "adamw { lr: 1e-3 } clip_norm: 1" : tensor<f32>
    ```
  }];
  let arguments = (ins Nn_FloatScalar:$loss, StrAttr:$optimizer);
  let assemblyFormat = "$loss $optimizer attr-dict `:` type($loss)";
}

def Nn_GradientOp : Nn_Op<"gradient", [Nn_Shardable], [SameTypeOperands, Nn_Internal]> {
  let summary = "Hands the loss's gradient for a parameter to the optimizer";
  let arguments = (ins Nn_FloatTensor:$parameter, Nn_FloatTensor:$value);
  let assemblyFormat = "$value `of` $parameter attr-dict `:` type($value)";
  let hasVerifier = 1;
}

#endif
