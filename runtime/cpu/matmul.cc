// A batch is a loop over plain matrix products. That is as fast as oneDNN's batched primitive, and
// unlike it has tuned code for any batch strides.
#include "runtime/cpu/matmul.h"

#include <algorithm>
#include <vector>

#include "runtime/cpu/epilogue.h"
#include "runtime/cpu/precise_matmul.h"
#include "runtime/program/data_type.h"
#include "runtime/program/instruction.h"
#include "runtime/support/first_error.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cpu {
namespace {

// Fewer multiplications than this are done sooner than a pool is woken.
constexpr int64_t kLeastSharedProduct = 1 << 18;

GemmShape::Storage storageOf(const program::Matmul::Matrix& matrix, int64_t columns) {
  if (isRowMajor(matrix, columns)) return {.transposed = false, .stride = matrix.row_stride()};
  return {.transposed = true, .stride = matrix.column_stride()};
}

class MatmulOperation final : public DeviceOperation {
 public:
  MatmulOperation(const program::Matmul& matmul, ThreadPool& pool, Scratch& scratch,
                  const KernelLibrary* kernels)
      : pool_(pool), scratch_(scratch), width_(byteWidth(matmul.type())) {
    if (matmul.has_epilogue()) {
      epilogue_.emplace(matmul, kernels->kernel(matmul.epilogue().launch().kernel()), pool.size());
    }
    for (int dim = matmul.batch_size() - 1; dim >= 0; --dim) {
      batch_.push_back({matmul.batch(dim), matmul.lhs().batch_strides(dim),
                        matmul.rhs().batch_strides(dim), matmul.result().batch_strides(dim)});
      products_ *= matmul.batch(dim);
    }
  }

  absl::Status initialize(GemmShape shape, GemmMethod method) {
    if (epilogue_) shape.epilogue = &*epilogue_;
    const int64_t product = shape.m * shape.n * shape.k;
    const bool shareBatch = products_ >= pool_.size() && products_ * product >= kLeastSharedProduct;
    const bool shareProduct = !shareBatch && product >= kLeastSharedProduct;
    gemms_.resize(shareBatch ? pool_.size() : 1);
    for (std::unique_ptr<Gemm>& gemm : gemms_) {
      MW_ASSIGN_OR_RETURN(gemm, Gemm::create(shape, method, shareProduct ? &pool_ : nullptr));
    }
    constexpr size_t kAlignment = 64;
    scratchPerGemm_ = alignUp(gemms_.front()->scratchBytes(), kAlignment);
    scratch_.reserve(scratchPerGemm_ * gemms_.size());
    return absl::OkStatus();
  }

  absl::Status enqueue(void* const* operands) override {
    if (epilogue_) epilogue_->bind(operands + 3);
    if (gemms_.size() == 1) {
      for (int64_t index = 0; index < products_; ++index) {
        MW_RETURN_IF_ERROR(multiply(operands, index, 0));
      }
      return absl::OkStatus();
    }
    FirstError error;
    pool_.forEach(products_, [&](int64_t index, int thread) {
      error.record(multiply(operands, index, thread));
    });
    return error.status();
  }

 private:
  struct BatchDimension {
    int64_t size;
    int64_t lhsStride;
    int64_t rhsStride;
    int64_t resultStride;
  };

  absl::Status multiply(void* const* operands, int64_t index, int thread) {
    const auto* lhs = static_cast<const std::byte*>(operands[0]);
    const auto* rhs = static_cast<const std::byte*>(operands[1]);
    auto* result = static_cast<float*>(operands[2]);
    for (const BatchDimension& dim : batch_) {
      const int64_t digit = index % dim.size;
      index /= dim.size;
      lhs += digit * dim.lhsStride * width_;
      rhs += digit * dim.rhsStride * width_;
      result += digit * dim.resultStride;
    }
    return gemms_[thread]->run(lhs, rhs, result, scratch_.data + thread * scratchPerGemm_);
  }

  ThreadPool& pool_;
  Scratch& scratch_;
  const int64_t width_;                // Of an operand's element.
  std::vector<BatchDimension> batch_;  // Innermost first.
  int64_t products_ = 1;
  std::vector<std::unique_ptr<Gemm>> gemms_;  // One for each thread that takes whole products.
  size_t scratchPerGemm_ = 0;
  std::optional<KernelEpilogue> epilogue_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<DeviceOperation>> prepareMatmul(const program::Matmul& matmul,
                                                               ThreadPool& pool, Scratch& scratch,
                                                               std::optional<GemmMethod> method,
                                                               const KernelLibrary* kernels) {
  if (matmul.type() == program::F32 && resultTypeOf(matmul) == program::F64) {
    return preparePreciseMatmul(matmul, pool, scratch);
  }
  if (resultTypeOf(matmul) != program::F32) {
    return absl::UnimplementedError(absl::StrCat("the CPU has no matmul of ",
                                                 dataTypeName(resultTypeOf(matmul)),
                                                 "; convert the model to float32"));
  }
  const GemmShape shape{.m = matmul.m(),
                        .n = matmul.n(),
                        .k = matmul.k(),
                        .lhs = storageOf(matmul.lhs(), matmul.k()),
                        .rhs = storageOf(matmul.rhs(), matmul.n()),
                        .resultStride = matmul.result().row_stride(),
                        .type = matmul.type(),
                        .isTransient = matmul.epilogue().transient()};
  auto operation = std::make_unique<MatmulOperation>(matmul, pool, scratch, kernels);
  MW_RETURN_IF_ERROR(operation->initialize(shape, method.value_or(fastestGemmMethod(shape))));
  return operation;
}

}  // namespace meshwright::cpu
