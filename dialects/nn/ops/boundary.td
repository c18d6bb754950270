#ifndef MESHWRIGHT_NN_BOUNDARY_TD
#define MESHWRIGHT_NN_BOUNDARY_TD

include "dialects/nn/base.td"

// Where a step meets the world: its inputs, state and results.

class Nn_SourceOp<string mnemonic, list<Trait> traits = []>
    : Nn_Op<mnemonic, [], traits # [Nn_Source]> {
  let arguments = (ins StrAttr:$label);
  let results = (outs Nn_Tensor:$result);
  let assemblyFormat = "$label attr-dict `:` type($result)";
}

def Nn_InputOp : Nn_SourceOp<"input"> {
  let summary = "A tensor that each step reads from the data";
}

def Nn_ParameterOp : Nn_SourceOp<"parameter"> {
  let summary = "State that the optimizer trains, unless it is `frozen`";
  let description = [{
    It starts from `init`, or else from the tensor of its name in the module's `nn.weights` file.
    With neither, `dist-run --load` must supply it. An `init` that is one number or a `#nn.draw` is
    not stored: each rank makes its own part.

    ```mlir
    %b = nn.parameter "b" init(dense<0.0> : tensor<4xf32>) : tensor<4xf32>
    %w = nn.parameter "w" init(#nn.draw<normal 0.0, 0.02>) : tensor<4x4xf32>
    ```
  }];
  let arguments = (ins StrAttr:$label, OptionalAttr<AnyAttr>:$init, UnitAttr:$frozen);
  let results = (outs Nn_FloatTensor:$result);
  let assemblyFormat =
      "$label (`frozen` $frozen^)? (`init` `(` $init^ `)`)? attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Nn_BufferOp : Nn_SourceOp<"buffer"> {
  let summary = "State that is not trained. It starts as a parameter does";
  let arguments = (ins StrAttr:$label, OptionalAttr<AnyAttr>:$init);
  let assemblyFormat = "$label (`init` `(` $init^ `)`)? attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Nn_OptimizerStateOp : Nn_SourceOp<"optimizer_state", [Nn_Internal]> {
  let summary = "State of the optimizer, which starts as zeros or from `init`";
  let description = "The float32 master of a 16-bit parameter names it, and starts as it does.";
  let arguments = (ins StrAttr:$label, OptionalAttr<AnyAttr>:$init,
                       OptionalAttr<StrAttr>:$master_of);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::llvm::StringRef":$label),
      [{ build($_builder, $_state, type, label, nullptr, nullptr); }]>];
  let assemblyFormat = "$label (`init` `(` $init^ `)`)? attr-dict `:` type($result)";
  let hasVerifier = 1;
}

class Nn_SinkOp<string mnemonic, Type type> : Nn_Op<mnemonic> {
  let arguments = (ins StrAttr:$label, type:$value);
  let assemblyFormat = "$label $value attr-dict `:` type($value)";
}

def Nn_OutputOp : Nn_SinkOp<"output", Nn_Tensor> {
  let summary = "A named result of the model";
}

def Nn_MetricOp : Nn_SinkOp<"metric", Nn_FloatScalar> {
  let summary = "A scalar that every step reports";
  let description = "With `training`, evaluation does not compute it.";
  let arguments = (ins StrAttr:$label, Nn_FloatScalar:$value, UnitAttr:$training);
  let assemblyFormat = "$label $value (`training` $training^)? attr-dict `:` type($value)";
}

def Nn_AssignOp : Nn_Op<"assign", [], [AllTypesMatch<["state", "value"]>]> {
  let summary = "Gives a piece of state its value for the next step";
  let description = "Every use within this step sees the old value. Evaluation assigns nothing.";
  let arguments = (ins Nn_Tensor:$state, Nn_Tensor:$value);
  let assemblyFormat = "$state `=` $value attr-dict `:` type($value)";
  let hasVerifier = 1;
}

#endif
