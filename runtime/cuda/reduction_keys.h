// Reductions that NCCL would get wrong or cannot do. Its float maximum and minimum drop NaNs, and
// it has no 16-bit integers. Such elements are reduced as keys: 32-bit or 64-bit integers of the
// same order, with NaN at the end that wins.
#pragma once

#include <cstdint>
#include <memory>

#include "runtime/cuda/gpu.h"
#include "runtime/program/program.pb.h"

namespace meshwright::cuda {

// The width of a key in bytes, or 0 if NCCL reduces the elements as they are.
int64_t keyWidth(program::DataType type, program::Start::Reduction reduction);

// Queues conversions of `count` elements, one way or the other.
struct KeyConversion {
  CUfunction function = nullptr;
  int64_t magnitudeMask = 0;  // The bits that a negative number has flipped in its key.
  int64_t infinity = 0;       // A greater magnitude is a NaN,
  int64_t nan = 0;            // which is replaced by this one.

  absl::Status enqueue(void* source, void* destination, int64_t count, CUstream stream) const;
};

struct KeyCodec {
  KeyConversion encode;
  KeyConversion decode;
};

absl::StatusOr<Owned<CUmodule>> loadKeyKernels(const Gpu& gpu);
// For elements that have a keyWidth().
absl::StatusOr<KeyCodec> findKeyCodec(CUmodule kernels, program::DataType type,
                                      program::Start::Reduction reduction);

}  // namespace meshwright::cuda
