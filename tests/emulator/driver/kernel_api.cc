// The driver's functions that load PTX and launch its kernels.
#include <cuda.h>

#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tests/emulator/core/call.h"
#include "tests/emulator/core/handles.h"
#include "tests/emulator/core/memory.h"
#include "tests/emulator/core/settings.h"
#include "tests/emulator/core/stream.h"
#include "tests/emulator/ptx/ptx.h"

using namespace meshwright;
using namespace meshwright::emulator;

namespace {

constexpr int kNewestPtx = 90;
constexpr int kArchitecture = 80;
constexpr std::array<uint32_t, 3> kMaxGrid = {INT32_MAX, 65535, 65535};
constexpr std::array<uint32_t, 3> kMaxBlock = {1024, 1024, 64};

struct Module {
  static constexpr const char* kKind = "module";

  Module(Ordinal device, std::unique_ptr<ptx::Module> parsed)
      : resource(device, "a module"), code(std::move(parsed)) {}

  Resource resource;
  std::unique_ptr<ptx::Module> code;
  bool dropsBarriers = strikes(Fault::kDropBarrier);
  bool isLoaded = true;
};

struct Function {
  static constexpr const char* kKind = "function";

  std::shared_ptr<Module> module;
  const ptx::Entry* entry;
};

// The interpreter runs without the lock. Memory outlives it, since a free waits for the device.
class KernelMemory : public ptx::GlobalMemory {
 public:
  explicit KernelMemory(Execution& execution) : execution_(execution) {}

  std::optional<Allocation> find(uint64_t address) override {
    const std::scoped_lock lock(bigLock());
    const Block* block = findBlock(address);
    if (!block) return std::nullopt;
    return Allocation{block->address, block->bytes,
                      resolve(execution_.device, block->address, 1, execution_.footprint.name)};
  }
  void wasRead(uint64_t address, uint64_t bytes) override {
    execution_.footprint.reads.push_back({address, address + bytes});
  }
  void wasWritten(uint64_t address, uint64_t bytes) override {
    execution_.footprint.writes.push_back({address, address + bytes});
  }

 private:
  Execution& execution_;
};

struct Launch {
  Function function;
  ptx::LaunchOptions options;
  std::vector<std::vector<std::byte>> arguments;

  void operator()(Execution& execution) const {
    require(function.module->isLoaded, execution.footprint.name, " runs after its module's unload");
    std::vector<const void*> pointers;
    pointers.reserve(arguments.size());
    for (const std::vector<std::byte>& argument : arguments) pointers.push_back(argument.data());
    ptx::LaunchOptions seeded = options;
    seeded.seed = execution.seed;
    KernelMemory memory(execution);
    const Unlocked unlocked;
    const absl::Status status =
        function.module->code->launch(*function.entry, pointers, seeded, memory);
    require(status.ok(), status.message());
  }
};

void requireWithinLimits(const ptx::Entry& entry, const ptx::LaunchOptions& options) {
  uint64_t threads = 1;
  for (int axis = 0; axis < 3; ++axis) {
    require(options.grid[axis] >= 1 && options.grid[axis] <= kMaxGrid[axis], "axis ", axis,
            " of the grid of ", entry.name, " is ", options.grid[axis], "; it must be from 1 to ",
            kMaxGrid[axis]);
    require(options.block[axis] >= 1 && options.block[axis] <= kMaxBlock[axis], "axis ", axis,
            " of the block of ", entry.name, " is ", options.block[axis], "; it must be from 1 to ",
            kMaxBlock[axis]);
    threads *= options.block[axis];
  }
  require(threads <= entry.maxThreads, entry.name, " is launched with ", threads,
          " threads in a block, but allows ", entry.maxThreads);
}

// Writes to the error log that the options name, if they name one.
void writeLog(std::string_view message, std::span<CUjit_option> options, void** values) {
  char* log = nullptr;
  size_t capacity = 0;
  for (size_t i = 0; i < options.size(); ++i) {
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER) log = static_cast<char*>(values[i]);
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) capacity = addressOf(values[i]);
  }
  if (log && capacity > 0) log[message.copy(log, capacity - 1)] = '\0';
}

}  // namespace

CUresult cuModuleLoadDataEx(CUmodule* result, const void* image, unsigned optionCount,
                            CUjit_option* options, void** values) {
  const Call call;
  const Ordinal device = currentDevice();
  requireNoCapture();
  require(image && (optionCount == 0 || (options && values)), "the image or the options are null");
  auto code = ptx::Module::parse(static_cast<const char*>(image));
  const auto refuse = [&](CUresult error, std::string_view message) {
    writeLog(message, {options, optionCount}, values);
    return error;
  };
  if (!code.ok()) return refuse(CUDA_ERROR_INVALID_PTX, code.status().message());
  if ((*code)->version() > kNewestPtx) {
    return refuse(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "the newest .version is 9.0");
  }
  if ((*code)->target() > kArchitecture) {
    return refuse(CUDA_ERROR_INVALID_PTX, "the .target is newer than the device, which is sm_80");
  }
  Handles<Module>::add(result, std::make_shared<Module>(device, *std::move(code)));
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule handle) {
  const Call call;
  const auto module = Handles<Module>::remove(handle);
  requireCurrent(module->resource.device(), Module::kKind);
  requireNoCapture();
  module->resource.release();
  module->isLoaded = false;
  std::erase_if(Handles<Function>::all(),
                [&](const auto& entry) { return entry.second->module == module; });
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* result, CUmodule handle, const char* name) {
  const Call call;
  const auto module = Handles<Module>::get(handle);
  requireCurrent(module->resource.device(), Module::kKind);
  require(name != nullptr, "the name is null");
  const ptx::Entry* entry = module->code->findEntry(name);
  if (!entry) return CUDA_ERROR_NOT_FOUND;
  Handles<Function>::add(result, std::make_shared<Function>(module, entry));
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction handle, unsigned gridX, unsigned gridY, unsigned gridZ,
                        unsigned blockX, unsigned blockY, unsigned blockZ, unsigned sharedBytes,
                        CUstream stream, void** parameters, void** extra) {
  const Call call;
  const Function function = *Handles<Function>::get(handle);
  requireCurrent(function.module->resource.device(), Function::kKind);
  require(sharedBytes == 0 && !extra, "dynamic shared memory and `extra` are not emulated");
  Launch launch = {function,
                   {.grid = {gridX, gridY, gridZ},
                    .block = {blockX, blockY, blockZ},
                    .dropBarriers = function.module->dropsBarriers}};
  requireWithinLimits(*function.entry, launch.options);
  for (const uint32_t bytes : function.entry->parameterBytes) {
    const size_t index = launch.arguments.size();
    require(parameters && parameters[index], "parameter ", index, " of ", function.entry->name,
            " is missing");
    const auto* value = static_cast<const std::byte*>(parameters[index]);
    launch.arguments.emplace_back(value, value + bytes);
  }
  Stream::current(stream)->enqueue(simpleWork("kernel " + function.entry->name, std::move(launch)));
  return CUDA_SUCCESS;
}
