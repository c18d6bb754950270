#ifndef MESHWRIGHT_NN_RANDOM_TD
#define MESHWRIGHT_NN_RANDOM_TD

include "dialects/nn/base.td"
include "dialects/nn/ops/elementwise.td"
include "mlir/IR/AttrTypeBase.td"

// A random number is a function of the module's `nn.seed`, the step, a stream and the element's
// row-major position in the whole tensor. Ops that name the same `stream` draw the same numbers.
// One that names none has a stream of its own: it counts as allocating, so it is never merged.

def Nn_DrawAttr : AttrDef<Nn_Dialect, "Draw"> {
  let mnemonic = "draw";
  let summary = "Random first values for a parameter or a buffer";
  let description = [{
    `#nn.draw<uniform LOW, HIGH>` or `#nn.draw<normal MEAN, DEVIATION>`. The stream is the tensor's
    name, unless `stream "NAME"` follows, and the seed is the model's, unless `seed N` follows that.
  }];
  let parameters = (ins "Distribution":$distribution, "::mlir::FloatAttr":$first,
                        "::mlir::FloatAttr":$second, "::mlir::StringAttr":$stream,
                        "::mlir::IntegerAttr":$seed);
  let hasCustomAssemblyFormat = 1;
}

def Nn_RandomOp : Nn_Op<"random"> {
  let summary = "New numbers in each step: `uniform` in [0, 1), or standard `normal`";
  let description = [{
    ```mlir
    %noise = nn.random normal : tensor<8x4xf32>
    ```
  }];
  let arguments = (ins Nn_Distribution:$distribution, OptionalAttr<StrAttr>:$stream);
  let results = (outs Res<Nn_FloatTensor, "", [MemAlloc]>:$result);
  let assemblyFormat = "$distribution (`stream` $stream^)? attr-dict `:` type($result)";
}

def Nn_DropoutOp : Nn_Op<"dropout", [Nn_Batchable], [SameOperandsAndResultType]> {
  let summary = "Zeroes elements with probability `rate`, and scales the rest by 1 / (1 - rate)";
  let description = [{
    An element stays where the stream's float32 uniform number is at least `rate`. In evaluation
    the result is the input.

    ```mlir
    %y = nn.dropout %x rate 0.1 : tensor<8x4xf32>
    ```
  }];
  let arguments = (ins Nn_FloatTensor:$input, F64Attr:$rate, OptionalAttr<StrAttr>:$stream);
  let results = (outs Res<Nn_FloatTensor, "", [MemAlloc]>:$result);
  let assemblyFormat = "$input `rate` $rate (`stream` $stream^)? attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Nn_IsTrainingOp : Nn_Op<"is_training", [Nn_Shardable], [Pure]> {
  let summary = "True, except in evaluation";
  let results = (outs 0DTensorOf<[I1]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

// What `expand-random` makes of those.

def Nn_RandomBitsOp : Nn_Op<"random_bits", [Nn_Shardable, Nn_Positional], [Pure, Nn_Internal]> {
  let summary = "`nn.threefry` of one key, and of each element's row-major position";
  let arguments = (ins 0DTensorOf<[I64]>:$key);
  let results = (outs Nn_IndexTensor:$result);
  let assemblyFormat = "$key attr-dict `:` type($key) `->` type($result)";
}

def Nn_ThreefryOp : Nn_BinaryOp<"threefry",
    "Threefry-2x32-20 of the key a and the counter b. The low half of each is its first word",
    Nn_IndexTensor> {
  let lowering = "threefry(a, b)";
  let cost = 80;
}

def Nn_SampleOp : Nn_ElementwiseOp<"sample", "The number that 64 random bits stand for",
    [SameOperandsAndResultShape]> {
  let arguments = (ins Nn_Distribution:$distribution, Nn_IndexTensor:$bits);
  let results = (outs Nn_FloatTensor:$result);
  let assemblyFormat = "$distribution $bits attr-dict `:` type($bits) `->` type($result)";
  let lowering = "sample(getDistribution(), a, getType().getElementType())";
  let cost = 16;
}

#endif
