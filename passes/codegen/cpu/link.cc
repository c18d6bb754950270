#include "passes/codegen/cpu/link.h"

#include <deque>

#include "lld/Common/Driver.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/MemoryBuffer.h"
#include "passes/codegen/kernel_batches.h"

LLD_HAS_DRIVER(elf)

namespace meshwright {
namespace {

InFlightDiagnostic scratchError(Location place, std::error_code error) {
  return emitError(place) << "cannot write the kernels to a temporary file: " << error.message()
                          << "; set TMPDIR to a writable folder with room";
}

std::error_code writeAndClose(int descriptor, StringRef code) {
  llvm::raw_fd_ostream out(descriptor, /*shouldClose=*/true);
  out << code;
  out.close();
  const std::error_code error = out.error();
  out.clear_error();
  return error;
}

FailureOr<std::string> linkObjects(ArrayRef<std::string> objects, Location place) {
  std::vector<std::string> paths;
  std::deque<llvm::FileRemover> removers;
  for (const std::string& code : objects) {
    SmallString<128> path;
    int descriptor = -1;
    if (auto error = llvm::sys::fs::createTemporaryFile("meshwright", "o", descriptor, path)) {
      return scratchError(place, error);
    }
    removers.emplace_back(paths.emplace_back(path));
    if (auto error = writeAndClose(descriptor, code)) return scratchError(place, error);
  }
  const std::string library = paths[0] + ".so";
  removers.emplace_back(library);

  // Each object has its own copy of what the kernels share.
  std::vector<const char*> arguments{"ld.lld",    "-shared", "--threads=1",
                                     "-zmuldefs", "-o",      library.c_str()};
  for (const std::string& path : paths) arguments.push_back(path.c_str());
  std::string log;
  llvm::raw_string_ostream stream(log);
  const lld::Result result = lld::lldMain(arguments, stream, stream, {{lld::Gnu, &lld::elf::link}});
  if (result.retCode != 0) return emitError(place) << "cannot link the kernels: " << log;
  auto bytes = llvm::MemoryBuffer::getFile(library);
  if (!bytes) return scratchError(place, bytes.getError());
  return (*bytes)->getBuffer().str();
}

}  // namespace

FailureOr<std::string> linkCpuKernels(ModuleOp kernels, const KernelTarget& target) {
  const auto objects =
      compileInBatches(kernels, target, [](LlvmModule& module) -> FailureOr<std::string> {
        // The kernels are vector code already, so a little cleaning is all that they gain from.
        if (failed(module.optimize("function(early-cse,loop-mssa(licm))"))) return failure();
        return module.emit();
      });
  if (failed(objects)) return failure();
  return linkObjects(*objects, kernels.getLoc());
}

}  // namespace meshwright
