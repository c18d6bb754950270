#include "runtime/cpu/gemm.h"

#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <oneapi/dnnl/dnnl_threadpool.h>

#include <array>
#include <mutex>
#include <oneapi/dnnl/dnnl_threadpool_iface.hpp>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cpu {
namespace {

absl::Status check(dnnl_status_t status) {
  if (status == dnnl_success) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("oneDNN failed in a matmul: ", dnnl_status2str(status)));
}

// Owns an object of oneDNN's C interface.
template <typename T, dnnl_status_t (*kDestroy)(T*)>
class Handle {
 public:
  Handle() = default;
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    if (object_ != nullptr) kDestroy(object_);
  }

  T* get() const { return object_; }
  T** receive() { return &object_; }

 private:
  T* object_ = nullptr;
};

using MemoryDescriptor = Handle<dnnl_memory_desc, dnnl_memory_desc_destroy>;

// A rank's pool, or the calling thread alone, as oneDNN wants to see it.
class PoolAdapter final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit PoolAdapter(ThreadPool* pool) : pool_(pool) {}

  int get_num_threads() const override { return pool_ != nullptr ? pool_->size() : 1; }
  bool get_in_parallel() const override { return busy_; }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}

  void parallel_for(int count, const std::function<void(int, int)>& job) override {
    if (pool_ == nullptr || busy_) {
      for (int index = 0; index < count; ++index) job(index, count);
      return;
    }
    busy_ = true;
    pool_->forEach(count, [&](int64_t index, int) { job(static_cast<int>(index), count); });
    busy_ = false;
  }

  // oneDNN keeps this limit per thread, and sizes its work and scratch space by it.
  absl::Status announceSize() const {
    return check(dnnl_threadpool_interop_set_max_concurrency(get_num_threads()));
  }

  void* asArgument() { return static_cast<threadpool_iface*>(this); }

 private:
  ThreadPool* const pool_;
  bool busy_ = false;
};

class Sgemm final : public Gemm {
 public:
  Sgemm(const GemmShape& shape, ThreadPool* pool) : shape_(shape), pool_(pool) {}

  size_t scratchBytes() const override { return 0; }

  absl::Status run(const float* lhs, const float* rhs, float* result, std::byte*) override {
    MW_RETURN_IF_ERROR(pool_.announceSize());
    return check(dnnl_threadpool_interop_sgemm(
        shape_.lhs.transposed ? 'T' : 'N', shape_.rhs.transposed ? 'T' : 'N', shape_.m, shape_.n,
        shape_.k, 1, lhs, shape_.lhs.stride, rhs, shape_.rhs.stride, 0, result, shape_.resultStride,
        pool_.asArgument()));
  }

 private:
  const GemmShape shape_;
  PoolAdapter pool_;
};

// oneDNN's own cache gives equal primitives one copy of the code, whichever rank asks.
class PrimitiveGemm final : public Gemm {
 public:
  explicit PrimitiveGemm(ThreadPool* pool) : pool_(pool) {}

  // False if oneDNN has no tuned code for the shape.
  absl::StatusOr<bool> initialize(const GemmShape& shape) {
    MW_RETURN_IF_ERROR(pool_.announceSize());
    MW_RETURN_IF_ERROR(check(dnnl_engine_create(engine_.receive(), dnnl_cpu, 0)));
    MemoryDescriptor lhs;
    MemoryDescriptor rhs;
    MemoryDescriptor result;
    MW_RETURN_IF_ERROR(describe(lhs, shape.m, shape.k, shape.lhs));
    MW_RETURN_IF_ERROR(describe(rhs, shape.k, shape.n, shape.rhs));
    MW_RETURN_IF_ERROR(describe(result, shape.m, shape.n, {.stride = shape.resultStride}));

    Handle<dnnl_primitive_attr, dnnl_primitive_attr_destroy> attributes;
    MW_RETURN_IF_ERROR(check(dnnl_primitive_attr_create(attributes.receive())));
    MW_RETURN_IF_ERROR(check(
        dnnl_primitive_attr_set_scratchpad_mode(attributes.get(), dnnl_scratchpad_mode_user)));
    // The environment could otherwise lower the precision.
    MW_RETURN_IF_ERROR(
        check(dnnl_primitive_attr_set_fpmath_mode(attributes.get(), dnnl_fpmath_mode_strict)));
    Handle<dnnl_primitive_desc, dnnl_primitive_desc_destroy> choice;
    const dnnl_status_t found =
        dnnl_matmul_primitive_desc_create(choice.receive(), engine_.get(), lhs.get(), rhs.get(),
                                          nullptr, result.get(), attributes.get());
    if (found == dnnl_unimplemented) return false;
    MW_RETURN_IF_ERROR(check(found));
    const char* name = nullptr;
    MW_RETURN_IF_ERROR(check(dnnl_primitive_desc_query(choice.get(), dnnl_query_impl_info_str, 0,
                                                       static_cast<void*>(&name))));
    if (std::string_view(name).starts_with("ref")) return false;

    MW_RETURN_IF_ERROR(check(dnnl_primitive_create(primitive_.receive(), choice.get())));
    const auto scratch = dnnl_primitive_desc_query_md(choice.get(), dnnl_query_scratchpad_md, 0);
    scratchBytes_ = dnnl_memory_desc_get_size(scratch);
    MW_RETURN_IF_ERROR(createArguments({lhs.get(), rhs.get(), result.get(), scratch}));
    MW_RETURN_IF_ERROR(check(dnnl_threadpool_interop_stream_create(stream_.receive(), engine_.get(),
                                                                   pool_.asArgument())));
    return true;
  }

  size_t scratchBytes() const override { return scratchBytes_; }

  absl::Status run(const float* lhs, const float* rhs, float* result, std::byte* scratch) override {
    const std::array<void*, kArguments> data = {const_cast<float*>(lhs), const_cast<float*>(rhs),
                                                result, scratch};
    for (size_t i = 0; i < kArguments; ++i) {
      MW_RETURN_IF_ERROR(check(dnnl_memory_set_data_handle(memories_[i].get(), data[i])));
    }
    MW_RETURN_IF_ERROR(pool_.announceSize());
    return check(
        dnnl_primitive_execute(primitive_.get(), stream_.get(), kArguments, arguments_.data()));
  }

 private:
  static constexpr size_t kArguments = 4;

  static absl::Status describe(MemoryDescriptor& descriptor, int64_t rows, int64_t columns,
                               GemmShape::Storage storage) {
    const dnnl_dims_t sizes = {rows, columns};
    const dnnl_dims_t strides = {storage.transposed ? 1 : storage.stride,
                                 storage.transposed ? storage.stride : 1};
    return check(
        dnnl_memory_desc_create_with_strides(descriptor.receive(), 2, sizes, dnnl_f32, strides));
  }

  absl::Status createArguments(
      const std::array<const_dnnl_memory_desc_t, kArguments>& descriptors) {
    constexpr std::array kRoles = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST,
                                   DNNL_ARG_SCRATCHPAD};
    for (size_t i = 0; i < kArguments; ++i) {
      MW_RETURN_IF_ERROR(check(dnnl_memory_create(memories_[i].receive(), descriptors[i],
                                                  engine_.get(), DNNL_MEMORY_NONE)));
      arguments_[i] = {kRoles[i], memories_[i].get()};
    }
    return absl::OkStatus();
  }

  PoolAdapter pool_;
  Handle<dnnl_engine, dnnl_engine_destroy> engine_;
  Handle<dnnl_stream, dnnl_stream_destroy> stream_;
  Handle<dnnl_primitive, dnnl_primitive_destroy> primitive_;
  std::array<Handle<dnnl_memory, dnnl_memory_destroy>, kArguments> memories_;
  std::array<dnnl_exec_arg_t, kArguments> arguments_{};
  size_t scratchBytes_ = 0;
};

}  // namespace

GemmMethod fastestGemmMethod(const GemmShape& shape) {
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
  if (method == GemmMethod::kPrimitive) {
    // One rank fills oneDNN's cache and the others find their primitive there. The lock also shows
    // that order to ThreadSanitizer, which cannot see into the library.
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    auto primitive = std::make_unique<PrimitiveGemm>(pool);
    MW_ASSIGN_OR_RETURN(const bool isTuned, primitive->initialize(shape));
    if (isTuned) return primitive;
  }
  return std::make_unique<Sgemm>(shape, pool);
}

}  // namespace meshwright::cpu
