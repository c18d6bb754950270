#include "passes/codegen/llvm_module.h"

#include "llvm-c/Transforms/PassBuilder.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"

namespace meshwright {
namespace {

llvm::TargetMachine* machineFor(const KernelTarget& target, Location place) {
  llvm::InitializeAllTargets();
  llvm::InitializeAllTargetMCs();
  llvm::InitializeAllAsmPrinters();
  const llvm::Triple triple(target.triple);
  std::string reason;
  const llvm::Target* backEnd = llvm::TargetRegistry::lookupTarget(triple, reason);
  if (!backEnd) {
    emitError(place) << "this LLVM cannot compile for " << target.triple << ": " << reason;
    return nullptr;
  }
  std::string features;
  for (const std::string& feature : target.features) features += "+" + feature + ",";
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return backEnd->createTargetMachine(triple, target.processor, features, options,
                                      llvm::Reloc::PIC_);
}

/// LLVM 21's NVPTX back end compares two signed bytes as unsigned if both come from vectors.
void widenByteComparisons(llvm::Function& function) {
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    auto* comparison = dyn_cast<llvm::ICmpInst>(&instruction);
    if (!comparison || !comparison->isSigned()) continue;
    llvm::Type* type = comparison->getOperand(0)->getType();
    if (!type->isIntOrIntVectorTy(8)) continue;
    for (llvm::Use& operand : comparison->operands()) {
      operand.set(llvm::CastInst::CreateSExtOrBitCast(operand, type->getWithNewBitWidth(32), "",
                                                      comparison->getIterator()));
    }
  }
}

/// A warp's threads must run these together, at one place in the code. LLVM 21 does not know that,
/// and would be free to copy them into the arms of a branch.
bool needsWholeWarp(const llvm::Function& function) {
  return function.getName().starts_with("llvm.nvvm.mma.") ||
         function.getName().starts_with("llvm.nvvm.ldmatrix.");
}

bool isPartlyConstant(llvm::Value* mask) {
  if (!isa<llvm::BinaryOperator, llvm::ShuffleVectorInst>(mask)) return false;
  return llvm::any_of(cast<llvm::User>(mask)->operands(), [](llvm::Value* part) {
    return (isa<llvm::Constant>(part) && !isa<llvm::UndefValue>(part)) || isPartlyConstant(part);
  });
}

/// A value of false that no optimization sees through.
llvm::Value* hiddenFalse(llvm::Function& function) {
  llvm::IRBuilder<> builder(&function.front().front());
  llvm::Type* word = builder.getInt32Ty();
  auto* identity = llvm::InlineAsm::get(llvm::FunctionType::get(word, word, false), "", "=r,0",
                                        /*hasSideEffects=*/false);
  return builder.CreateTrunc(builder.CreateCall(identity, builder.getInt32(0)),
                             builder.getInt1Ty());
}

/// LLVM 21's x86 back end loads a whole register if it finds, once it has split a vector, that the
/// register's part of the mask is all false.
void hidePartlyKnownMasks(llvm::Function& function) {
  constexpr unsigned kMask = 2;
  llvm::Value* never = nullptr;
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    auto* load = dyn_cast<llvm::IntrinsicInst>(&instruction);
    if (!load || load->getIntrinsicID() != llvm::Intrinsic::masked_load) continue;
    llvm::Value* mask = load->getArgOperand(kMask);
    if (!isPartlyConstant(mask)) continue;
    if (!never) never = hiddenFalse(function);
    llvm::IRBuilder<> builder(load);
    const llvm::ElementCount lanes = cast<llvm::VectorType>(mask->getType())->getElementCount();
    load->setArgOperand(kMask, builder.CreateOr(mask, builder.CreateVectorSplat(lanes, never)));
  }
}

}  // namespace

LlvmModule::LlvmModule(Location place)
    : place_(place), context_(std::make_unique<llvm::LLVMContext>()) {}

LlvmModule::~LlvmModule() = default;

std::unique_ptr<LlvmModule> LlvmModule::translate(ModuleOp kernels, const KernelTarget& target) {
  registerBuiltinDialectTranslation(*kernels.getContext());
  registerLLVMDialectTranslation(*kernels.getContext());
  registerNVVMDialectTranslation(*kernels.getContext());
  auto result = std::make_unique<LlvmModule>(kernels.getLoc());
  result->machine_.reset(machineFor(target, kernels.getLoc()));
  result->module_ = translateModuleToLLVMIR(kernels, *result->context_, "kernels");
  if (!result->machine_ || !result->module_) return nullptr;
  result->module_->setTargetTriple(result->machine_->getTargetTriple());
  result->module_->setDataLayout(result->machine_->createDataLayout());
  for (llvm::Function& function : *result->module_) {
    if (needsWholeWarp(function)) function.setConvergent();
    if (function.isDeclaration()) continue;
    if (!target.isCuda()) function.addFnAttr("tune-cpu", "generic");
    function.setDoesNotThrow();
  }
  return result;
}

bool LlvmModule::callsOutside() const {
  return llvm::any_of(*module_, [](const llvm::Function& function) {
    return function.isDeclaration() && !function.isIntrinsic();
  });
}

LogicalResult LlvmModule::link(const std::string& path) {
  llvm::SMDiagnostic fault;
  std::unique_ptr<llvm::Module> library = llvm::getLazyIRFileModule(path, fault, *context_);
  if (!library) return emitError(place_) << "cannot read '" << path << "': " << fault.getMessage();
  library->setTargetTriple(module_->getTargetTriple());
  library->setDataLayout(module_->getDataLayout());
  const auto hide = [](llvm::Module& module, const llvm::StringSet<>& taken) {
    for (const StringRef name : taken.keys()) {
      llvm::GlobalValue* value = module.getNamedValue(name);
      if (value && !value->isDeclaration()) value->setLinkage(llvm::GlobalValue::InternalLinkage);
    }
  };
  if (llvm::Linker::linkModules(*module_, std::move(library), llvm::Linker::LinkOnlyNeeded, hide)) {
    return emitError(place_) << "cannot link the kernels with '" << path << "'";
  }
  return success();
}

LogicalResult LlvmModule::optimize(const char* passes) {
  // The C interface spares the build LLVM's heaviest headers.
  const std::unique_ptr<LLVMOpaquePassBuilderOptions, void (*)(LLVMPassBuilderOptionsRef)> options(
      LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
  LLVMPassBuilderOptionsSetLoopVectorization(options.get(), 0);
  llvm::Error error = llvm::unwrap(
      LLVMRunPasses(llvm::wrap(module_.get()), passes,
                    reinterpret_cast<LLVMTargetMachineRef>(machine_.get()), options.get()));
  return error ? emitError(place_, llvm::toString(std::move(error))) : success();
}

FailureOr<std::string> LlvmModule::emit() {
  SmallString<0> code;
  llvm::raw_svector_ostream out(code);
  llvm::legacy::PassManager passes;
  const bool isPtx = machine_->getTargetTriple().isNVPTX();
  if (isPtx) llvm::for_each(*module_, widenByteComparisons);
  if (machine_->getTargetTriple().isX86()) llvm::for_each(*module_, hidePartlyKnownMasks);
  const auto kind = isPtx ? llvm::CodeGenFileType::AssemblyFile : llvm::CodeGenFileType::ObjectFile;
  if (machine_->addPassesToEmitFile(passes, out, nullptr, kind)) {
    return emitError(place_, "this LLVM cannot write code for the target");
  }
  passes.run(*module_);
  return std::string(code);
}

}  // namespace meshwright
