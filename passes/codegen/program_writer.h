// Translates a module whose passes have all run into the runtime's schema.
#pragma once

#include "dialects/mlir.h"
#include "runtime/program/program.pb.h"

namespace meshwright {

program::DataType dataTypeOf(Type element);

/// Dense and row-major, as the runtime stores it.
std::string bytesOf(DenseElementsAttr value);

/// Whether only `writeProgram` is left to do.
bool isLowered(ModuleOp module);

/// `tensors` follow the module's `exec.tensor` ops. Whoever has the weights sets the initializers
/// of parameters and buffers. Without code the kernels need not have been generated, and the
/// program can only be simulated.
FailureOr<program::Program> writeProgram(ModuleOp module, bool withCode = true);

}  // namespace meshwright
