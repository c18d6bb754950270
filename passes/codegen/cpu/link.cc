#include "passes/codegen/cpu/link.h"

#include "lld/Common/Driver.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Pass.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/Scalar.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"

LLD_HAS_DRIVER(elf)

namespace meshwright {
namespace {

FailureOr<std::unique_ptr<llvm::TargetMachine>> machineFor(const CpuTarget& target,
                                                           Location place) {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  const llvm::Triple triple(target.triple);
  std::string reason;
  const llvm::Target* backEnd = llvm::TargetRegistry::lookupTarget(triple, reason);
  if (!backEnd) return emitError(place) << "cannot compile for " << target.triple << ": " << reason;
  std::string features;
  for (const std::string& feature : target.features) features += "+" + feature + ",";
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(
      backEnd->createTargetMachine(triple, target.processor, features, options, llvm::Reloc::PIC_));
}

/// The kernels are vector code already, so a little cleaning is all that they gain from.
bool writeObject(llvm::Module& module, llvm::TargetMachine& machine, llvm::raw_pwrite_stream& out) {
  module.setTargetTriple(machine.getTargetTriple());
  module.setDataLayout(machine.createDataLayout());
  for (llvm::Function& function : module) {
    if (function.isDeclaration()) continue;
    function.addFnAttr("tune-cpu", "generic");
    function.setDoesNotThrow();
  }
  llvm::legacy::PassManager passes;
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createLICMPass());
  if (machine.addPassesToEmitFile(passes, out, nullptr, llvm::CodeGenFileType::ObjectFile)) {
    return false;
  }
  passes.run(module);
  return true;
}

}  // namespace

FailureOr<std::string> linkCpuKernels(ModuleOp kernels, const CpuTarget& target) {
  const Location place = kernels.getLoc();
  registerBuiltinDialectTranslation(*kernels.getContext());
  registerLLVMDialectTranslation(*kernels.getContext());
  llvm::LLVMContext context;
  const std::unique_ptr<llvm::Module> module = translateModuleToLLVMIR(kernels, context, "kernels");
  auto machine = machineFor(target, place);
  if (!module || failed(machine)) return failure();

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
    if (!writeObject(*module, **machine, out)) return emitError(place, "LLVM cannot write objects");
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
