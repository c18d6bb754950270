// The back ends of gpu_conformance. Each rank is a thread, with a GPU to itself.
#include "runtime/comm/in_process.h"
#include "runtime/cuda/backend.h"
#include "runtime/support/status_macros.h"
#include "tests/runtime/support/backends.h"

namespace meshwright {
namespace {

// `multiplyAdd` is the fallback of a 1 x 1 x 1 matmul with a bias.
constexpr const char* kKernels = R"(
.version 8.1
.target sm_80
.address_size 64

.visible .entry increment(.param .u64 values)
{
  .reg .b32 %r<1>;
  .reg .f32 %f<1>;
  .reg .b64 %rd<2>;
  ld.param.u64 %rd0, [values];
  cvta.to.global.u64 %rd0, %rd0;
  mov.u32 %r0, %ctaid.x;
  mul.wide.u32 %rd1, %r0, 4;
  add.s64 %rd0, %rd0, %rd1;
  ld.global.f32 %f0, [%rd0];
  add.rn.f32 %f0, %f0, 0f3F800000;
  st.global.f32 [%rd0], %f0;
  ret;
}

.visible .entry multiplyAdd(.param .u64 lhs, .param .u64 rhs, .param .u64 result, .param .u64 bias)
{
  .reg .f32 %f<3>;
  .reg .b64 %rd<4>;
  ld.param.u64 %rd0, [lhs];
  ld.param.u64 %rd1, [rhs];
  ld.param.u64 %rd2, [bias];
  ld.param.u64 %rd3, [result];
  ld.f32 %f0, [%rd0];
  ld.f32 %f1, [%rd1];
  ld.f32 %f2, [%rd2];
  fma.rn.f32 %f0, %f0, %f1, %f2;
  st.f32 [%rd3], %f0;
  ret;
}
)";

program::Program withPtx(program::Program program) {
  program.set_kernel_image(kKernels);
  for (program::Kernel& kernel : *program.mutable_kernels()) kernel.set_threads(1);
  return program;
}

absl::StatusOr<Backend> createOnGpus(program::Program program, const cuda::Options& options,
                                     std::optional<Clock::duration> timeout) {
  program.mutable_target()->set_kind(program::Target::CUDA);
  program.mutable_target()->set_processor("sm_80");
  Backend backend;
  for (int rank = 0; rank < program.world_size(); ++rank) {
    MW_ASSIGN_OR_RETURN(backend.devices.emplace_back(), cuda::createDevice(program, rank, options));
  }
  MW_ASSIGN_OR_RETURN(backend.transport,
                      cuda::createNcclTransport(createInProcessTransport(
                          {.worldSize = program.world_size(), .timeout = timeout})));
  return backend;
}

BackendCase gpuCase(std::string name, bool graphs) {
  return {std::move(name),
          [=](const program::Program& program, const BackendOptions& options) {
            return createOnGpus(program, {.graphs = graphs}, options.timeout);
          },
          withPtx, cuda::deviceCount().value_or(0)};
}

}  // namespace

std::vector<BackendCase> allBackends() {
  return {gpuCase("Graphs", true), gpuCase("Streams", false)};
}

std::vector<BackendCase> launchedBackends() { return {}; }

}  // namespace meshwright
