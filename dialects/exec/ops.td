#ifndef MESHWRIGHT_EXEC_OPS_TD
#define MESHWRIGHT_EXEC_OPS_TD

include "dialects/exec/base.td"
include "dialects/exec/enums.td"
include "mlir/IR/SymbolInterfaces.td"

def Exec_TensorOp : Exec_Op<"tensor", [HasParent<"::mlir::ModuleOp">]> {
  let summary = "The global type and the sharding of a tensor that tasks name";
  let description = [{
    An `assigned` tensor is state that a step changes. One that lies in a `bucket` is not named by
    tasks; the bucket is. Its block begins at `position`, and `cuts` divide the bucket over
    `cut_axes`, as in the program schema. If it is held `whole`, just its optimizer state is divided.
  }];
  let arguments = (ins Exec_Role:$role, StrAttr:$label, TypeAttrOf<Nn_Tensor>:$type,
                       Dist_ShardingAttr:$sharding, OptionalAttr<AnyAttr>:$init,
                       UnitAttr:$assigned, OptionalAttr<StrAttr>:$master_of,
                       OptionalAttr<StrAttr>:$bucket, DefaultValuedAttr<I64Attr, "0">:$position,
                       OptionalAttr<DenseI64ArrayAttr>:$cut_axes,
                       OptionalAttr<DenseI64ArrayAttr>:$cuts, UnitAttr:$whole);
  let builders = [OpBuilder<(ins "Role":$role, "::mlir::StringAttr":$label,
      "::mlir::RankedTensorType":$type, "::meshwright::dist::ShardingAttr":$sharding,
      "::mlir::Attribute":$init, "bool":$assigned), [{
    build($_builder, $_state, role, label.getValue(), type, sharding, init, assigned, nullptr, nullptr,
          0, nullptr, nullptr, false);
  }]>];
  let assemblyFormat = [{
    $role $label (`assigned` $assigned^)? (`init` `(` $init^ `)`)? `in` qualified($sharding)
    attr-dict `of` $type
  }];
}

def Exec_RankClassOp : Exec_Op<"rank_class",
    [HasParent<"::mlir::ModuleOp">, IsolatedFromAbove, NoTerminator, SingleBlock]> {
  let summary = "The tasks of ranks that run the same program";
  let arguments = (ins DenseI64ArrayAttr:$ranks, OptionalAttr<I64Attr>:$arena_bytes);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$ranks (`arena` $arena_bytes^)? attr-dict-with-keyword $region";
}

def Exec_TaskOp : Exec_Op<"task",
    [HasParent<"RankClassOp">, IsolatedFromAbove, NoTerminator, SingleBlock]> {
  let summary = "Ops that run in order. `\"train\"` is a training step, and `\"eval\"` changes no state";
  let arguments = (ins StrAttr:$label);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$label attr-dict-with-keyword $region";
}

def Exec_ScheduleOp : Exec_Op<"schedule", [HasParent<"RankClassOp">]> {
  let summary = "A step that is several calls of tasks, where a task of its `label` would be one";
  let description = [{
    `tasks` counts the class's tasks, and `micro_batches` has a number for each call. `slots` lists,
    call after call, where the buffers lie that the task's `exec.slots` names.
  }];
  let arguments = (ins StrAttr:$label, DenseI64ArrayAttr:$tasks, DenseI64ArrayAttr:$micro_batches,
                       OptionalAttr<DenseI64ArrayAttr>:$slots);
  let assemblyFormat = "$label $tasks `for` $micro_batches (`slots` $slots^)? attr-dict";
}

// Tasks hand values on in numbered buffers. One that is `each` exists once for each micro-batch, from
// the first call that names it to the last.

def Exec_LoadOp : Exec_Op<"load", [Pure, HasParent<"TaskOp">]> {
  let summary = "What a buffer holds when the task begins";
  let description = [{
    With `whole`, a model's input, the buffer takes no memory. The input consists of such values, one
    for each micro-batch from `first`, and the buffer is the one of the task's micro-batch.
  }];
  let arguments = (ins I64Attr:$buffer, UnitAttr:$each, Optional<Nn_Tensor>:$whole,
                       DefaultValuedAttr<I64Attr, "0">:$first);
  let results = (outs Nn_Tensor:$result);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "int64_t":$buffer, "bool":$each), [{
    build($_builder, $_state, type, static_cast<uint64_t>(buffer), each, ::mlir::Value(), 0);
  }]>];
  let assemblyFormat = [{
    $buffer (`each` $each^)? attr-dict `:` type($result) (`within` $whole^ `:` type($whole))?
  }];
  let hasVerifier = 0;
}

def Exec_StoreOp : Exec_Op<"store", [HasParent<"TaskOp">]> {
  let summary = "What a buffer holds once the task has ended";
  let description = [{
    With `rows`, the buffer has that many values side by side, one for each micro-batch from
    `first`. The result of an `exec.start` may be stored before it has arrived; an `exec.finish` in a
    later task then waits for it.
  }];
  let arguments = (ins Nn_Tensor:$value, I64Attr:$buffer, UnitAttr:$each,
                       OptionalAttr<I64Attr>:$rows, DefaultValuedAttr<I64Attr, "0">:$first);
  let assemblyFormat = "$value `in` $buffer (`each` $each^)? attr-dict `:` type($value)";
  let hasVerifier = 0;
}

def Exec_FinishOp : Exec_Op<"finish", [HasParent<"TaskOp">]> {
  let summary = "Waits for the transfer that leads from one buffer to another";
  let arguments = (ins I64Attr:$source, I64Attr:$buffer);
  let assemblyFormat = "$source `to` $buffer attr-dict";
  let hasVerifier = 0;
}

def Exec_MicroBatchOp : Exec_Op<"micro_batch", [Pure, HasParent<"TaskOp">]> {
  let summary = "The number of the micro-batch for which the task is called";
  let results = (outs 0DTensorOf<[I64]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
  let hasVerifier = 0;
}

def Exec_RankConstantOp : Exec_Op<"rank_constant", [Pure, HasParent<"TaskOp">]> {
  let summary = "A number that differs between the ranks of a class, listed in their order";
  let arguments = (ins DenseI64ArrayAttr:$values);
  let results = (outs 0DTensorOf<[I64]>:$result);
  let assemblyFormat = "$values attr-dict `:` type($result)";
}

def Exec_DynamicSliceOp : Exec_Op<"dynamic_slice", [Pure, DeclareOpInterfaceMethods<Nn_Indexed>,
    Nn_Moving, Nn_Picking, AllElementTypesMatch<["input", "result"]>]> {
  let summary = "Consecutive indices along `dim`, from a start that is known to keep them in range";
  let arguments = (ins Nn_Tensor:$input, 0DTensorOf<[I64]>:$start, I64Attr:$dim);
  let results = (outs Nn_Tensor:$result);
  let assemblyFormat = [{
    $input `from` $start `along` $dim attr-dict `:` type($input) `,` type($start) `->` type($result)
  }];
}

def Exec_DynamicPadOp : Exec_Op<"dynamic_pad", [Pure, DeclareOpInterfaceMethods<Nn_Indexed>,
    Nn_Moving, AllElementTypesMatch<["input", "result"]>]> {
  let summary = "Zeros, with the input from `start` on along `dim`: a dynamic slice's transpose";
  let arguments = (ins Nn_Tensor:$input, 0DTensorOf<[I64]>:$start, I64Attr:$dim);
  let results = (outs Nn_Tensor:$result);
  let assemblyFormat = [{
    $input `from` $start `along` $dim attr-dict `:` type($input) `,` type($start) `->` type($result)
  }];
}

def Exec_StartOp : Exec_Op<"start", [SameOperandsAndResultElementType]> {
  let summary = "Starts a collective within each row of `groups`";
  let description = [{
    Its result goes to one `exec.wait`, and to nothing else. `counts` are as in the program schema.
    Every rank starts its collectives in the same order.

    A `send_recv` has `pieces` instead, the same in every class: rows of sender, receiver, offset in
    the source, offset in the result, and count. Just the ranks that it names start it.
  }];
  let arguments = (ins Nn_Tensor:$source, Exec_Collective:$kind,
                       OptionalAttr<I64ElementsAttr>:$groups,
                       OptionalAttr<DenseI64ArrayAttr>:$counts,
                       DefaultValuedAttr<Nn_Reduction, "::meshwright::nn::Reduction::Sum">:$reduction,
                       OptionalAttr<I64ElementsAttr>:$pieces);
  let results = (outs Nn_Tensor:$result);
  let assemblyFormat = [{
    $kind $source (`counts` $counts^)? (`within` `(` $groups^ `)`)? (`pieces` `(` $pieces^ `)`)?
    (`by` $reduction^)? attr-dict `:` type($source) `->` type($result)
  }];
  let extraClassDeclaration = [{
    static constexpr int64_t kPieceColumns = 5;
  }];
}

def Exec_WaitOp : Exec_Op<"wait", [SameOperandsAndResultType]> {
  let summary = "The result of a collective, once it has finished";
  let arguments = (ins Nn_Tensor:$pending);
  let results = (outs Nn_Tensor:$result);
  let assemblyFormat = "$pending attr-dict `:` type($result)";
}

def Exec_MatmulOp : Exec_Op<"matmul", [Pure, AllElementTypesMatch<["lhs", "rhs"]>]> {
  let summary = "A library's product of matrices that lie in its tensors with strides";
  let description = [{
    `sizes` is [batch..., m, n, k]. Each access is [offset, batch strides..., row stride, column
    stride], in elements; the program schema says which strides a library takes.

    Products of 16-bit operands are summed in float32, and the result may have either type.

    On CUDA, `bias` is added to each row and `activation` comes last. `fallback` is a kernel that
    does the same, for when the library declines.
  }];
  let arguments = (ins Nn_FloatTensor:$lhs, Nn_FloatTensor:$rhs, Optional<Nn_FloatTensor>:$bias,
                       DenseI64ArrayAttr:$sizes, DenseI64ArrayAttr:$lhs_access,
                       DenseI64ArrayAttr:$rhs_access, DenseI64ArrayAttr:$result_access,
                       DefaultValuedAttr<Exec_Activation, "Activation::Identity">:$activation,
                       OptionalAttr<SymbolRefAttr>:$fallback);
  let results = (outs Nn_FloatTensor:$result);
  let assemblyFormat = [{
    $sizes $lhs $lhs_access `,` $rhs $rhs_access `into` $result_access attr-dict `:` type($lhs) `,`
    type($rhs) `->` type($result) (`plus` $bias^ `:` type($bias))? (`then` $activation^)?
    (`fallback` $fallback^)?
  }];
  let extraClassDeclaration = [{
    /// Of the left operand, the right operand and the result.
    std::array<MatrixAccess, 3> getAccesses();
  }];
}

def Exec_ConvolutionOp : Exec_Op<"convolution", [Pure, AllElementTypesMatch<["lhs", "rhs"]>]> {
  let summary = "A library's `nn.conv`, `nn.conv_transpose` or `nn.conv_weight`";
  let description = [{
    No padding is negative, and y has as many windows as fit in the padded x. Types are as for a
    matmul. `widened` says that float32 operands hold only numbers of a 16-bit type.
  }];
  let arguments = (ins Exec_ConvolutionKind:$kind, Nn_FloatTensor:$lhs, Nn_FloatTensor:$rhs,
                       DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations,
                       DenseI64ArrayAttr:$before, DenseI64ArrayAttr:$after, UnitAttr:$widened);
  let results = (outs Nn_FloatTensor:$result);
  let assemblyFormat = [{
    $kind $lhs `,` $rhs `strides` $strides `dilations` $dilations `padding` $before `and` $after
    (`widened` $widened^)? attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
  let extraClassDeclaration = [{
    /// x, w and y, one of which is the result.
    std::array<::mlir::Value, 3> getTensors();
  }];
}

def Exec_AttentionOp : Exec_Op<"attention", [Pure]> {
  let summary = "Tiled attention, or its gradients, on matrices that lie in tensors with strides";
  let description = [{
    `sizes` is [batch..., queries, keys, features, value features]. `accesses` maps each of the
    program schema's roles that is present to [tensor, offset, batch strides..., row stride, column
    stride], where the tensor is a position among the operands and then the results. Several
    matrices may lie in one tensor. On CUDA, `kernels` do the work, one after another.
  }];
  let arguments = (ins Variadic<Nn_Tensor>:$inputs, DenseI64ArrayAttr:$sizes,
                       DictionaryAttr:$accesses, F64Attr:$scale, UnitAttr:$causal,
                       UnitAttr:$zero_nans, OptionalAttr<SymbolRefArrayAttr>:$kernels);
  let results = (outs Variadic<Nn_FloatTensor>:$outputs);
  let assemblyFormat = [{
    $sizes `(` $inputs `)` $accesses `scale` $scale (`causal` $causal^)? (`zero_nans` $zero_nans^)?
    (`kernels` $kernels^)? attr-dict `:` functional-type($inputs, $outputs)
  }];
}

def Exec_StridedOp : Exec_Op<"strided",
    [Pure, DeclareOpInterfaceMethods<Nn_View>, SameOperandsAndResultElementType]> {
  let summary = "A tensor read with a step per dimension, in elements, so that windows may overlap";
  let arguments = (ins Nn_Tensor:$input, DenseI64ArrayAttr:$steps);
  let results = (outs Nn_Tensor:$result);
  let assemblyFormat = "$input `by` $steps attr-dict `:` type($input) `->` type($result)";
}

def Exec_LaunchOp : Exec_Op<"launch", [Pure, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs a generated kernel, a function of the module `@kernels`";
  let arguments = (ins SymbolRefAttr:$kernel, Variadic<Nn_Tensor>:$inputs);
  let results = (outs Variadic<Nn_Tensor>:$outputs);
  let assemblyFormat = "$kernel `(` $inputs `)` attr-dict `:` functional-type($inputs, $outputs)";
  let hasVerifier = 0;
}

def Exec_ViewOp : Exec_Op<"view", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Consecutive elements of a tensor, in the same memory";
  let arguments = (ins Nn_Tensor:$input, I64Attr:$offset);
  let results = (outs Nn_Tensor:$result);
  let assemblyFormat = "$input `from` $offset attr-dict `:` type($input) `->` type($result)";
}

def Exec_CopyOp : Exec_Op<"copy", [SameOperandsAndResultType]> {
  let summary = "The same value in other memory";
  let arguments = (ins Nn_Tensor:$input);
  let results = (outs Nn_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
  let hasVerifier = 0;
}

def Exec_JoinOp : Exec_Op<"join", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Its operands' elements, one after another";
  let description = "Each is copied, unless the memory plan has it written there in the first place.";
  let arguments = (ins Variadic<Nn_Tensor>:$inputs);
  let results = (outs Nn_Tensor:$result);
  let assemblyFormat = "$inputs attr-dict `:` functional-type($inputs, $result)";
}

def Exec_AgainOp : Exec_Op<"again", [Pure, SameOperandsAndResultType]> {
  let summary = "A rank's `dist.again`, which lasts until kernels are fused";
  let arguments = (ins Nn_Tensor:$input, I64Attr:$visit);
  let results = (outs Nn_Tensor:$result);
  let assemblyFormat = "$input `in` $visit attr-dict `:` type($result)";
  let hasVerifier = 0;
}

def Exec_IndexCheckOp : Exec_Op<"index_check"> {
  let summary = "Where a kernel records an index outside [0, `bound`), for the runtime to report";
  let description = "`inputs` names the model's inputs from which the index is computed.";
  let arguments = (ins I64Attr:$bound, StrAttr:$subject, StrArrayAttr:$inputs);
  let results = (outs Nn_IndexTensor:$record);
  let assemblyFormat = "$inputs `below` $bound $subject attr-dict `:` type($record)";
}

#endif
