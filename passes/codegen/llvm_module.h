// Lowered kernels in LLVM's hands.
#pragma once

#include <memory>

#include "passes/codegen/target.h"

namespace llvm {
class LLVMContext;
class Module;
class TargetMachine;
}  // namespace llvm

namespace meshwright {

class LlvmModule {
 public:
  /// Null after an error.
  static std::unique_ptr<LlvmModule> translate(ModuleOp kernels, const KernelTarget& target);
  explicit LlvmModule(Location place);
  ~LlvmModule();

  bool callsOutside() const;
  /// Takes the functions that the kernels call from a bitcode library.
  LogicalResult link(const std::string& path);
  /// `passes` is in the syntax of LLVM's `opt`.
  LogicalResult optimize(const char* passes);
  /// An object file, or PTX.
  FailureOr<std::string> emit();

 private:
  Location place_;
  std::unique_ptr<llvm::LLVMContext> context_;
  std::unique_ptr<llvm::Module> module_;
  std::unique_ptr<llvm::TargetMachine> machine_;
};

}  // namespace meshwright
