#include "passes/codegen/cpu/link.h"

#include "lld/Common/Driver.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/MemoryBuffer.h"
#include "passes/codegen/llvm_module.h"

LLD_HAS_DRIVER(elf)

namespace meshwright {

FailureOr<std::string> linkCpuKernels(ModuleOp kernels, const KernelTarget& target) {
  const Location place = kernels.getLoc();
  const std::unique_ptr<LlvmModule> module = LlvmModule::translate(kernels, target);
  // The kernels are vector code already, so a little cleaning is all that they gain from.
  if (!module || failed(module->optimize("function(early-cse,loop-mssa(licm))"))) return failure();
  const FailureOr<std::string> code = module->emit();
  if (failed(code)) return failure();

  const auto scratchError = [&](std::error_code error) {
    return emitError(place) << "cannot write the kernels to a temporary file: " << error.message()
                            << "; set TMPDIR to a writable folder with room";
  };
  SmallString<128> object;
  int descriptor = -1;
  if (auto error = llvm::sys::fs::createTemporaryFile("meshwright", "o", descriptor, object)) {
    return scratchError(error);
  }
  const std::string library = (object + ".so").str();
  const llvm::FileRemover removeObject(object);
  const llvm::FileRemover removeLibrary(library);
  {
    llvm::raw_fd_ostream out(descriptor, /*shouldClose=*/true);
    out << *code;
    out.close();
    const std::error_code error = out.error();
    out.clear_error();
    if (error) return scratchError(error);
  }

  std::string log;
  llvm::raw_string_ostream stream(log);
  const lld::Result result =
      lld::lldMain({"ld.lld", "-shared", "--threads=1", "-o", library.c_str(), object.c_str()},
                   stream, stream, {{lld::Gnu, &lld::elf::link}});
  if (result.retCode != 0) return emitError(place) << "cannot link the kernels: " << log;
  auto bytes = llvm::MemoryBuffer::getFile(library);
  if (!bytes) return scratchError(bytes.getError());
  return (*bytes)->getBuffer().str();
}

}  // namespace meshwright
