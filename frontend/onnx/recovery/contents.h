// Arithmetic on stored tensors, of any element type.
#pragma once

#include "runtime/io/tensor_set.h"

namespace meshwright::onnx_import {

/// A large result lies in a temporary file, so that a model's weights are never all in memory.
absl::StatusOr<HostTensor> transposedMatrix(const HostTensor& matrix);

/// Whether the matrix `a` is the transpose of `b`, and not by holding one number everywhere.
bool isTransposeOf(const HostTensor& a, const HostTensor& b);

/// Zeros of `like`'s type.
absl::StatusOr<HostTensor> zeroVector(const HostTensor& like, int64_t size);

/// `tensor` with a size of 1 in each leading dimension along which it only repeats.
HostTensor withoutRepeats(HostTensor tensor);

}  // namespace meshwright::onnx_import
