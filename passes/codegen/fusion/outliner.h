// Moves groups of stages into kernel functions. Groups that compute alike share one.
#pragma once

#include "dialects/exec/ops.h"
#include "llvm/ADT/StringMap.h"

namespace meshwright {

class Outliner {
 public:
  explicit Outliner(ModuleOp kernels) : kernels_(kernels) {}

  /// Builds a launch that computes `results`, which are among `stages`. `launched` maps the stages
  /// of earlier kernels to the launches' results, and gains these.
  void outline(OpBuilder& builder, ArrayRef<Value> stages, ArrayRef<Value> results,
               IRMapping& launched);

 private:
  SymbolRefAttr intern(OwningOpRef<func::FuncOp> kernel);

  ModuleOp kernels_;
  llvm::StringMap<SymbolRefAttr> byText_;
};

}  // namespace meshwright
