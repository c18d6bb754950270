#include "runtime/cuda/cuda_device.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "runtime/cuda/matmul.h"
#include "runtime/cuda/polling.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cuda {
namespace {

class LaunchOperation final : public DeviceOperation {
 public:
  LaunchOperation(const CudaDevice& device, const Kernel& kernel, size_t operands)
      : device_(device), kernel_(kernel), operands_(operands) {}

  absl::Status enqueue(void* const* operands) override {
    MW_RETURN_IF_ERROR(device_.gpu().enter());
    return kernel_.launch({operands, operands_}, device_.stream());
  }

 private:
  const CudaDevice& device_;
  const Kernel kernel_;
  const size_t operands_;
};

// Kernels that run one after another on the same operands.
class SeriesOperation final : public DeviceOperation {
 public:
  void add(std::unique_ptr<DeviceOperation> launch) { launches_.push_back(std::move(launch)); }

  absl::Status enqueue(void* const* operands) override {
    for (const auto& launch : launches_) MW_RETURN_IF_ERROR(launch->enqueue(operands));
    return absl::OkStatus();
  }

 private:
  std::vector<std::unique_ptr<DeviceOperation>> launches_;
};

class CopyOperation final : public DeviceOperation {
 public:
  CopyOperation(const CudaDevice& device, size_t bytes) : device_(device), bytes_(bytes) {}

  absl::Status enqueue(void* const* operands) override {
    MW_RETURN_IF_ERROR(device_.gpu().enter());
    return enqueueCopy(operands[0], operands[1], bytes_, device_.stream());
  }

 private:
  const CudaDevice& device_;
  const size_t bytes_;
};

absl::Status checkArchitecture(const program::Target& target, const Gpu& gpu) {
  std::string_view digits = target.processor();
  int needed = 0;
  if (!absl::ConsumePrefix(&digits, "sm_") || !absl::SimpleAtoi(digits, &needed)) {
    return invalidInput("the program is for the unknown GPU '", target.processor(),
                        "'; compile it again with this version of Meshwright");
  }
  if (gpu.architecture() >= needed) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "the program needs ", target.processor(), " or later, and ", gpu.name(), " is sm_",
      gpu.architecture(), "; use a newer GPU, or compile it with --target cpu"));
}

}  // namespace

absl::StatusOr<int> deviceCount() {
  MW_RETURN_IF_ERROR(loadDriver());
  int count = 0;
  MW_RETURN_IF_ERROR(MW_DRIVER_CALL(cuDeviceGetCount, &count));
  return count;
}

absl::StatusOr<std::unique_ptr<Device>> createDevice(const program::Program& program, int ordinal,
                                                     const Options& options) {
  MW_ASSIGN_OR_RETURN(const int count, deviceCount());
  if (ordinal < 0 || ordinal >= count) {
    return invalidInput("there is no GPU ", ordinal, " among the ", count, " that are visible");
  }
  return CudaDevice::create(program, ordinal, options);
}

absl::StatusOr<std::unique_ptr<CudaDevice>> CudaDevice::create(const program::Program& program,
                                                               int ordinal,
                                                               const Options& options) {
  MW_ASSIGN_OR_RETURN(std::unique_ptr<Gpu> gpu, Gpu::open(ordinal));
  MW_RETURN_IF_ERROR(checkArchitecture(program.target(), *gpu));
  MW_ASSIGN_OR_RETURN(Owned<CUstream> stream, gpu->createStream(0));
  std::unique_ptr<CudaDevice> device(new CudaDevice(std::move(gpu), std::move(stream), options));
  MW_RETURN_IF_ERROR(device->loadKernels(program));
  return device;
}

CudaDevice::CudaDevice(std::unique_ptr<Gpu> gpu, Owned<CUstream> stream, const Options& options)
    : options_(options),
      gpu_(std::move(gpu)),
      stream_(std::move(stream)),
      link_(*gpu_, stream_.get()) {}

CudaDevice::~CudaDevice() {
  if (gpusAreAbandoned() || !gpu_->enter().ok()) return;
  // The communicator is gone, so whatever is left in the queue ends by itself.
  pollUntil([&] { return isDone(stream()); }).IgnoreError();
}

absl::Status CudaDevice::loadKernels(const program::Program& program) {
  if (!program.kernel_image().empty()) {
    MW_ASSIGN_OR_RETURN(module_, gpu_->loadModule(program.kernel_image()));
  }
  for (const program::Kernel& kernel : program.kernels()) {
    MW_ASSIGN_OR_RETURN(CUfunction function, findEntry(module_.get(), kernel.symbol()));
    kernels_.push_back({function, kernel.work_items(), kernel.threads()});
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<DeviceOperation>> CudaDevice::prepare(
    const program::Instruction& instruction) {
  MW_RETURN_IF_ERROR(gpu_->enter());
  switch (instruction.kind_case()) {
    case program::Instruction::kLaunch:
      return std::make_unique<LaunchOperation>(*this, kernels_[instruction.launch().kernel()],
                                               instruction.launch().operands_size());
    case program::Instruction::kMatmul:
      return prepareMatmul(instruction.matmul());
    case program::Instruction::kConvolution:
      if (convolutions_ == nullptr) {
        MW_ASSIGN_OR_RETURN(convolutions_, Convolutions::create(*gpu_, stream()));
      }
      return convolutions_->prepare(instruction.convolution());
    case program::Instruction::kAttention: {
      auto series = std::make_unique<SeriesOperation>();
      for (const int kernel : instruction.attention().kernels()) {
        series->add(std::make_unique<LaunchOperation>(*this, kernels_[kernel],
                                                      instruction.attention().matrices_size()));
      }
      return series;
    }
    case program::Instruction::kCopy:
      return std::make_unique<CopyOperation>(*this, instruction.copy().source().bytes());
    default:
      return absl::UnimplementedError(
          absl::StrCat("a GPU has no instruction of kind ", instruction.kind_case()));
  }
}

absl::StatusOr<std::unique_ptr<DeviceOperation>> CudaDevice::prepareMatmul(
    const program::Matmul& matmul) {
  if (blas_ == nullptr) {
    MW_ASSIGN_OR_RETURN(blas_, Blas::create(*gpu_, stream(), options_.tf32));
  }
  return blas_->prepare(
      matmul, matmul.has_fallback_kernel() ? &kernels_[matmul.fallback_kernel()] : nullptr);
}

absl::StatusOr<DeviceAddress> CudaDevice::allocateArena(uint64_t bytes) {
  MW_RETURN_IF_ERROR(gpu_->enter());
  const uint64_t workspaceOffset = bytes + -bytes % Blas::kWorkspaceAlignment;
  // The libraries take turns on one stream, so they share the workspace.
  const size_t workspace = std::max(blas_ == nullptr ? 0 : blas_->workspaceBytes(),
                                    convolutions_ == nullptr ? 0 : convolutions_->workspaceBytes());
  const uint64_t total = workspace == 0 ? bytes : workspaceOffset + workspace;
  MW_ASSIGN_OR_RETURN(arena_, gpu_->allocate(total, "the program"));
  if (blas_ != nullptr) blas_->setWorkspace(arena_.get() + workspaceOffset);
  if (convolutions_ != nullptr) convolutions_->setWorkspace(arena_.get() + workspaceOffset);
  if (bytes > 0) {
    MW_RETURN_IF_ERROR(
        MW_DRIVER_CALL(cuMemsetD8Async, devicePointer(arena_.get()), 0, bytes, stream()));
  }
  return arena_.get();
}

absl::Status CudaDevice::upload(DeviceAddress destination, size_t bytes,
                                absl::FunctionRef<void(std::span<std::byte>)> fill) {
  MW_RETURN_IF_ERROR(gpu_->enter());
  return link_.upload(destination, bytes, fill);
}

absl::Status CudaDevice::download(DeviceAddress source, std::span<std::byte> destination) {
  MW_RETURN_IF_ERROR(gpu_->enter());
  return link_.download(source, destination);
}

absl::StatusOr<Device::Fence> CudaDevice::enqueueFence() {
  MW_RETURN_IF_ERROR(gpu_->enter());
  return link_.enqueueFence();
}

absl::Status CudaDevice::await(Fence fence, absl::FunctionRef<absl::Status()> poll) {
  MW_RETURN_IF_ERROR(gpu_->enter());
  return link_.await(fence, poll);
}

absl::Status CudaDevice::enqueueSequence(int sequence,
                                         absl::FunctionRef<absl::Status()> enqueueAll) {
  if (!options_.graphs) return enqueueAll();
  // At first use NCCL connects to its peers and cuBLASLt loads its kernels. That is kept out of the
  // capture. All ranks count alike, so they all capture in the same step, as NCCL demands.
  const auto [entry, isFirst] = graphs_.try_emplace(sequence);
  if (isFirst) return enqueueAll();
  MW_RETURN_IF_ERROR(gpu_->enter());
  if (entry->second == nullptr) {
    MW_ASSIGN_OR_RETURN(entry->second, capture(enqueueAll));
  }
  return MW_DRIVER_CALL(cuGraphLaunch, entry->second.get(), stream());
}

absl::StatusOr<Owned<CUgraphExec>> CudaDevice::capture(
    absl::FunctionRef<absl::Status()> enqueueAll) {
  // In the global mode, a call from another thread, such as one of NCCL's, could spoil the capture.
  MW_RETURN_IF_ERROR(
      MW_DRIVER_CALL(cuStreamBeginCapture, stream(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  const absl::Status queued = enqueueAll();
  CUgraph captured = nullptr;
  absl::Status status = MW_DRIVER_CALL(cuStreamEndCapture, stream(), &captured);
  const Owned<CUgraph> graph(captured);
  MW_RETURN_IF_ERROR(queued);
  CUgraphExec executable = nullptr;
  if (status.ok()) {
    status = MW_DRIVER_CALL(cuGraphInstantiateWithFlags, &executable, graph.get(),
                            CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY);
  }
  if (status.ok()) return Owned<CUgraphExec>(executable);
  return absl::InternalError(absl::StrCat(
      "cannot record the step as a CUDA graph: ", status.message(), "; try --no-cuda-graph"));
}

}  // namespace meshwright::cuda
