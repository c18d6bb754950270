#include "runtime/cpu/onednn.h"

#include <oneapi/dnnl/dnnl_debug.h>
#include <oneapi/dnnl/dnnl_threadpool.h>

#include "absl/strings/str_cat.h"
#include "runtime/cpu/instruction_set.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cpu::onednn {

absl::Status check(dnnl_status_t status) {
  if (status == dnnl_success) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("oneDNN failed: ", dnnl_status2str(status)));
}

bool isReference(const Choice& choice) {
  const char* name = "";
  dnnl_primitive_desc_query(choice.get(), dnnl_query_impl_info_str, 0, static_cast<void*>(&name));
  return std::string_view(name).starts_with("ref");
}

dnnl_data_type_t typeOf(program::DataType type) {
  if (type == program::F32) return dnnl_f32;
  return type == program::F16 ? dnnl_f16 : dnnl_bf16;
}

bool multiplies([[maybe_unused]] program::DataType half) {
#if defined(__x86_64__)
  const auto needed =
      half == program::BF16 ? dnnl_cpu_isa_avx512_core_bf16 : dnnl_cpu_isa_avx512_core_fp16;
  return hostInstructionSet() == InstructionSet::kAvx512 &&
         (dnnl_get_effective_cpu_isa() & needed) == needed;
#else
  return true;  // Elsewhere oneDNN has tuned code only where there are instructions.
#endif
}

std::mutex& creationLock() {
  static std::mutex mutex;
  return mutex;
}

void PoolAdapter::parallel_for(int count, const std::function<void(int, int)>& job) {
  if (pool_ == nullptr || busy_) {
    for (int index = 0; index < count; ++index) job(index, count);
    return;
  }
  busy_ = true;
  pool_->forEach(count, [&](int64_t index, int) { job(static_cast<int>(index), count); });
  busy_ = false;
}

absl::Status PoolAdapter::announceSize() const {
  return check(dnnl_threadpool_interop_set_max_concurrency(get_num_threads()));
}

absl::Status Context::initialize() {
  MW_RETURN_IF_ERROR(pool_.announceSize());
  MW_RETURN_IF_ERROR(check(dnnl_engine_create(engine_.receive(), dnnl_cpu, 0)));
  MW_RETURN_IF_ERROR(check(dnnl_primitive_attr_create(attributes_.receive())));
  MW_RETURN_IF_ERROR(
      check(dnnl_primitive_attr_set_scratchpad_mode(attributes_.get(), dnnl_scratchpad_mode_user)));
  // The environment could otherwise lower the precision.
  MW_RETURN_IF_ERROR(
      check(dnnl_primitive_attr_set_fpmath_mode(attributes_.get(), dnnl_fpmath_mode_strict)));
  MW_RETURN_IF_ERROR(check(dnnl_primitive_attr_set_deterministic(attributes_.get(), 1)));
  return check(
      dnnl_threadpool_interop_stream_create(stream_.receive(), engine(), pool_.asArgument()));
}

absl::Status Context::execute(const_dnnl_primitive_t primitive,
                              const std::vector<dnnl_exec_arg_t>& arguments) {
  MW_RETURN_IF_ERROR(pool_.announceSize());
  return check(dnnl_primitive_execute(primitive, stream_.get(), static_cast<int>(arguments.size()),
                                      arguments.data()));
}

absl::Status Primitive::initialize(const Choice& choice, std::initializer_list<int> roles) {
  MW_RETURN_IF_ERROR(check(dnnl_primitive_create(primitive_.receive(), choice.get())));
  scratchBytes_ = dnnl_memory_desc_get_size(layoutOf(choice, DNNL_ARG_SCRATCHPAD));
  std::vector<int> all = roles;
  all.push_back(DNNL_ARG_SCRATCHPAD);
  for (const int role : all) {
    MW_RETURN_IF_ERROR(
        check(dnnl_memory_create(memories_.emplace_back().receive(), layoutOf(choice, role),
                                 context_.engine(), DNNL_MEMORY_NONE)));
    arguments_.push_back({role, memories_.back().get()});
  }
  return absl::OkStatus();
}

absl::Status Primitive::run(std::initializer_list<const void*> tensors, std::byte* scratch) {
  for (size_t i = 0; const void* tensor : tensors) {
    MW_RETURN_IF_ERROR(
        check(dnnl_memory_set_data_handle(arguments_[i++].memory, const_cast<void*>(tensor))));
  }
  MW_RETURN_IF_ERROR(check(dnnl_memory_set_data_handle(arguments_.back().memory, scratch)));
  return context_.execute(primitive_.get(), arguments_);
}

}  // namespace meshwright::cpu::onednn
