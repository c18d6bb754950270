// Transposes of stored matrices, a tile at a time, so that no large one is ever whole in memory.
#pragma once

#include "runtime/io/tensor_set.h"

namespace meshwright::onnx_import {

/// A large result lies in a temporary file, or in memory if there is no room for one.
absl::StatusOr<HostTensor> transposedMatrix(const HostTensor& matrix);

/// Whether the matrix `a` is the transpose of `b`, and not by holding one number everywhere.
bool isTransposeOf(const HostTensor& a, const HostTensor& b);

}  // namespace meshwright::onnx_import
