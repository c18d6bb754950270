#include "runtime/cpu/gemm.h"

#include <oneapi/dnnl/dnnl_threadpool.h>

#include "runtime/cpu/onednn.h"
#include "runtime/cpu/widening.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cpu {
namespace {

using onednn::check;
using onednn::MemoryDescriptor;

class Sgemm final : public Gemm {
 public:
  Sgemm(const GemmShape& shape, ThreadPool* pool) : shape_(shape), pool_(pool) {}

  size_t scratchBytes() const override { return 0; }

  absl::Status run(const void* lhs, const void* rhs, float* result, std::byte*) override {
    MW_RETURN_IF_ERROR(pool_.announceSize());
    return check(dnnl_threadpool_interop_sgemm(
        shape_.lhs.transposed ? 'T' : 'N', shape_.rhs.transposed ? 'T' : 'N', shape_.m, shape_.n,
        shape_.k, 1, static_cast<const float*>(lhs), shape_.lhs.stride,
        static_cast<const float*>(rhs), shape_.rhs.stride, 0, result, shape_.resultStride,
        pool_.asArgument()));
  }

 private:
  const GemmShape shape_;
  onednn::PoolAdapter pool_;
};

class PrimitiveGemm final : public Gemm {
 public:
  explicit PrimitiveGemm(ThreadPool* pool) : context_(pool), primitive_(context_) {}

  // False if oneDNN has no tuned code for the shape.
  absl::StatusOr<bool> initialize(const GemmShape& shape, bool takesReference) {
    MW_RETURN_IF_ERROR(context_.initialize());
    MemoryDescriptor lhs;
    MemoryDescriptor rhs;
    MemoryDescriptor result;
    MW_RETURN_IF_ERROR(describe(lhs, shape.type, shape.m, shape.k, shape.lhs));
    MW_RETURN_IF_ERROR(describe(rhs, shape.type, shape.k, shape.n, shape.rhs));
    MW_RETURN_IF_ERROR(
        describe(result, program::F32, shape.m, shape.n, {.stride = shape.resultStride}));

    onednn::Choice choice;
    const dnnl_status_t found =
        dnnl_matmul_primitive_desc_create(choice.receive(), context_.engine(), lhs.get(), rhs.get(),
                                          nullptr, result.get(), context_.attributes());
    if (found == dnnl_unimplemented) return false;
    MW_RETURN_IF_ERROR(check(found));
    if (!takesReference && onednn::isReference(choice)) return false;
    MW_RETURN_IF_ERROR(
        primitive_.initialize(choice, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}));
    return true;
  }

  size_t scratchBytes() const override { return primitive_.scratchBytes(); }

  absl::Status run(const void* lhs, const void* rhs, float* result, std::byte* scratch) override {
    return primitive_.run({lhs, rhs, result}, scratch);
  }

 private:
  static absl::Status describe(MemoryDescriptor& descriptor, program::DataType type, int64_t rows,
                               int64_t columns, GemmShape::Storage storage) {
    const dnnl_dims_t sizes = {rows, columns};
    const dnnl_dims_t strides = {storage.transposed ? 1 : storage.stride,
                                 storage.transposed ? storage.stride : 1};
    return check(dnnl_memory_desc_create_with_strides(descriptor.receive(), 2, sizes,
                                                      onednn::typeOf(type), strides));
  }

  onednn::Context context_;
  onednn::Primitive primitive_;
};

}  // namespace

GemmMethod fastestGemmMethod(const GemmShape& shape) {
  if (shape.type != program::F32) {
    return onednn::multiplies(shape.type) ? GemmMethod::kPrimitive : GemmMethod::kSgemm;
  }
#if defined(__x86_64__)
  // With AVX2, sgemm is as fast as the primitive or up to 1.5 times faster, since it always packs
  // its operands. A call of it also costs half as much, which decides for tiny matrices.
  constexpr int64_t kTinyProduct = int64_t{16} * 16 * 16;
  const bool hasAvx512 =
      (dnnl_get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core) == dnnl_cpu_isa_avx512_core;
  if (!hasAvx512 || shape.m * shape.n * shape.k <= kTinyProduct) return GemmMethod::kSgemm;
#endif
  return GemmMethod::kPrimitive;
}

absl::StatusOr<std::unique_ptr<Gemm>> Gemm::create(const GemmShape& shape, GemmMethod method,
                                                   ThreadPool* pool) {
  if (method != GemmMethod::kSgemm) {
    const std::lock_guard lock(onednn::creationLock());
    auto primitive = std::make_unique<PrimitiveGemm>(pool);
    MW_ASSIGN_OR_RETURN(const bool isTuned,
                        primitive->initialize(shape, method == GemmMethod::kAnyPrimitive));
    if (isTuned) return primitive;
  }
  if (shape.type != program::F32) return createWideningGemm(shape, pool);
  return std::make_unique<Sgemm>(shape, pool);
}

}  // namespace meshwright::cpu
