// Arithmetic on stored tensors, of any element type.
#pragma once

#include "runtime/io/tensor_set.h"

namespace meshwright::onnx_import {

/// Whether each byte equals the one `period` before it.
bool repeatsEvery(std::span<const std::byte> data, size_t period);

/// Zeros of `like`'s type.
absl::StatusOr<HostTensor> zeroVector(const HostTensor& like, int64_t size);

/// `tensor` with a size of 1 in each leading dimension along which it only repeats.
HostTensor withoutRepeats(HostTensor tensor);

}  // namespace meshwright::onnx_import
