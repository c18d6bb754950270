#include "passes/codegen/cuda/ptx.h"

#include <filesystem>

#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"
#include "passes/codegen/llvm_module.h"

namespace meshwright {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLibdevice = "nvvm/libdevice/libdevice.10.bc";

std::optional<std::string> findLibdevice() {
  std::error_code ignored;
  std::vector<fs::path> toolkits;
  if (const auto home = llvm::sys::Process::GetEnv("CUDA_HOME")) toolkits.emplace_back(*home);
  if (const auto nvcc = llvm::sys::findProgramByName("nvcc")) {
    toolkits.push_back(fs::canonical(*nvcc, ignored).parent_path().parent_path());
  }
  toolkits.emplace_back("/usr/local/cuda");
  for (const fs::path& toolkit : toolkits) {
    if (fs::exists(toolkit / kLibdevice, ignored)) return toolkit / kLibdevice;
  }
  return std::nullopt;
}

}  // namespace

FailureOr<std::string> compileToPtx(ModuleOp kernels, const KernelTarget& target) {
  const std::unique_ptr<LlvmModule> module = LlvmModule::translate(kernels, target);
  if (!module) return failure();
  if (module->callsOutside()) {
    const std::optional<std::string> libdevice = findLibdevice();
    if (!libdevice) {
      return emitError(UnknownLoc::get(kernels.getContext()))
             << "--target cuda needs the CUDA toolkit's " << kLibdevice
             << ", which was not found; set CUDA_HOME to the toolkit's folder";
    }
    if (failed(module->link(*libdevice))) return failure();
  }
  if (failed(module->optimize("default<O2>"))) return failure();
  return module->emit();
}

}  // namespace meshwright
