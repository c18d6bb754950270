// One product of two matrices into a float32 one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "runtime/cpu/tiles/kernels.h"
#include "runtime/program/program.pb.h"
#include "runtime/support/thread_pool.h"

namespace meshwright::cpu {

class KernelEpilogue;

struct GemmShape {
  struct Storage {
    bool transposed = false;  // Stored column by column.
    int64_t stride = 0;       // Between the rows, or the columns if transposed.
  };
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  Storage lhs;
  Storage rhs;
  int64_t resultStride = 0;
  program::DataType type = program::F32;  // Of the operands.
  KernelEpilogue* epilogue = nullptr;
  bool isTransient = false;  // The result goes to the epilogue alone.
};

// Our own kernels, for which 16-bit operands are widened, or oneDNN's matmul primitive.
// kAnyPrimitive takes even its reference code, and is for tests.
enum class GemmMethod : uint8_t { kPrimitive, kTiles, kAnyPrimitive };

// Depends on the shape and the kind of processor alone, so that results repeat.
GemmMethod fastestGemmMethod(const GemmShape& shape);

// One thread at a time uses it.
class Gemm {
 public:
  // With no `pool` it runs on the calling thread. Where the primitive would be oneDNN's slow
  // reference code, our kernels are used.
  static absl::StatusOr<std::unique_ptr<Gemm>> create(const GemmShape& shape, GemmMethod method,
                                                      ThreadPool* pool);
  virtual ~Gemm() = default;

  virtual size_t scratchBytes() const = 0;
  virtual absl::Status run(const void* lhs, const void* rhs, float* result, std::byte* scratch) = 0;
};

}  // namespace meshwright::cpu
