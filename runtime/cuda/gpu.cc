#include "runtime/cuda/gpu.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>

#include "absl/strings/ascii.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cuda {
namespace {

std::atomic<bool> abandoned = false;

template <typename Function, typename Handle>
void release(Function function, Handle handle) {
  if (!abandoned) function(handle);
}

absl::StatusOr<bool> queryResult(CUresult result) {
  if (result == CUDA_ERROR_NOT_READY) return false;
  MW_RETURN_IF_ERROR(driverStatus("the GPU's work", result));
  return true;
}

}  // namespace

void Release::operator()(CUstream stream) const { release(driver().cuStreamDestroy, stream); }
void Release::operator()(CUevent event) const { release(driver().cuEventDestroy, event); }
void Release::operator()(CUmodule module) const { release(driver().cuModuleUnload, module); }
void Release::operator()(CUgraph graph) const { release(driver().cuGraphDestroy, graph); }
void Release::operator()(CUgraphExec graph) const { release(driver().cuGraphExecDestroy, graph); }

void FreeDeviceMemory::operator()(std::byte* memory) const {
  release(driver().cuMemFree, devicePointer(memory));
}

void FreePinnedMemory::operator()(std::byte* memory) const {
  release(driver().cuMemFreeHost, memory);
}

void abandonGpus() { abandoned = true; }
bool gpusAreAbandoned() { return abandoned; }

absl::StatusOr<bool> isDone(CUevent event) { return queryResult(driver().cuEventQuery(event)); }
absl::StatusOr<bool> isDone(CUstream stream) { return queryResult(driver().cuStreamQuery(stream)); }

absl::Status enqueueCopy(const void* source, void* destination, size_t bytes, CUstream stream) {
  if (bytes == 0 || source == destination) return absl::OkStatus();
  return MW_DRIVER_CALL(cuMemcpyDtoDAsync, devicePointer(destination), devicePointer(source), bytes,
                        stream);
}

absl::StatusOr<std::unique_ptr<Gpu>> Gpu::open(int ordinal) {
  std::unique_ptr<Gpu> gpu(new Gpu());
  MW_RETURN_IF_ERROR(MW_DRIVER_CALL(cuDeviceGet, &gpu->device_, ordinal));
  std::array<char, 256> model{};
  MW_RETURN_IF_ERROR(MW_DRIVER_CALL(cuDeviceGetName, model.data(), model.size() - 1, gpu->device_));
  gpu->name_ = absl::StrCat("GPU ", ordinal, " (", model.data(), ")");
  for (CUdevice_attribute digit : {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                                   CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR}) {
    int value = 0;
    MW_RETURN_IF_ERROR(MW_DRIVER_CALL(cuDeviceGetAttribute, &value, digit, gpu->device_));
    gpu->architecture_ = gpu->architecture_ * 10 + value;
  }
  CUcontext context = nullptr;
  MW_RETURN_IF_ERROR(withPrefix(MW_DRIVER_CALL(cuDevicePrimaryCtxRetain, &context, gpu->device_),
                                absl::StrCat("cannot use ", gpu->name_, ": ")));
  gpu->context_ = context;
  MW_RETURN_IF_ERROR(gpu->enter());
  return gpu;
}

Gpu::~Gpu() {
  if (context_ != nullptr) release(driver().cuDevicePrimaryCtxRelease, device_);
}

absl::StatusOr<Owned<CUstream>> Gpu::createStream(int priority) const {
  CUstream stream = nullptr;
  MW_RETURN_IF_ERROR(
      MW_DRIVER_CALL(cuStreamCreateWithPriority, &stream, CU_STREAM_NON_BLOCKING, priority));
  return Owned<CUstream>(stream);
}

absl::StatusOr<Owned<CUevent>> Gpu::createEvent() const {
  CUevent event = nullptr;
  MW_RETURN_IF_ERROR(MW_DRIVER_CALL(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING));
  return Owned<CUevent>(event);
}

absl::StatusOr<Owned<CUmodule>> Gpu::loadModule(const std::string& ptx) const {
  std::array<char, 8192> log{};
  std::array options = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void*, 2> values = {log.data(), std::bit_cast<void*>(log.size() - 1)};
  CUmodule module = nullptr;
  const absl::Status status = MW_DRIVER_CALL(cuModuleLoadDataEx, &module, ptx.c_str(),
                                             options.size(), options.data(), values.data());
  if (status.ok()) return Owned<CUmodule>(module);
  const std::string_view said = absl::StripAsciiWhitespace(log.data());
  return absl::FailedPreconditionError(
      absl::StrCat("the driver cannot compile the kernels for ", name_, ": ", status.message(),
                   "; update the driver, or compile the program again",
                   said.empty() ? "" : ". The driver's log:\n", said));
}

absl::StatusOr<DeviceMemory> Gpu::allocate(size_t bytes, std::string_view user) const {
  CUdeviceptr memory = 0;
  const CUresult result = driver().cuMemAlloc(&memory, std::max<size_t>(bytes, 1));
  if (result != CUDA_ERROR_OUT_OF_MEMORY) {
    MW_RETURN_IF_ERROR(driverStatus("cuMemAlloc", result));
    return DeviceMemory(std::bit_cast<std::byte*>(memory));
  }
  size_t available = 0;
  size_t total = 0;
  MW_RETURN_IF_ERROR(MW_DRIVER_CALL(cuMemGetInfo, &available, &total));
  return absl::ResourceExhaustedError(absl::StrCat(
      user, " needs ", formatBytes(bytes), " of memory on ", name_, ", and ",
      formatBytes(available), " of its ", formatBytes(total),
      " is available; use a smaller batch, or a plan that keeps fewer copies of the weights"));
}

absl::StatusOr<PinnedMemory> Gpu::allocatePinned(size_t bytes) const {
  void* memory = nullptr;
  const absl::Status status =
      MW_DRIVER_CALL(cuMemHostAlloc, &memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP);
  if (status.ok()) return PinnedMemory(static_cast<std::byte*>(memory));
  return withPrefix(status, absl::StrCat("cannot pin ", formatBytes(bytes), " of host memory: "));
}

}  // namespace meshwright::cuda
