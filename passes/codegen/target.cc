#include "passes/codegen/target.h"

#include "dialects/exec/ops.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/Triple.h"
#include "passes/passes.h"
#include "runtime/support/instruction_limit.h"

namespace meshwright {

KernelTarget KernelTarget::host() {
  KernelTarget target{llvm::sys::getProcessTriple(), "generic"};
  if (!llvm::Triple(target.triple).isX86()) return target;
  target.processor = "x86-64";
  const InstructionSet limit = instructionLimit().value_or(InstructionSet::kAvx512);
  const llvm::StringMap<bool> present = llvm::sys::getHostCPUFeatures();
  const auto allow = [&](InstructionSet set, std::initializer_list<StringRef> features) {
    for (const StringRef feature : features) {
      if (set <= limit && present.lookup(feature)) target.features.emplace_back(feature);
    }
  };
  allow(InstructionSet::kAvx2, {"sse4.2", "avx", "avx2", "f16c", "fma"});
  allow(InstructionSet::kAvx512, {"avx512f", "avx512bw", "avx512dq", "avx512vl"});
  return target;
}

KernelTarget KernelTarget::cuda() { return {"nvptx64-nvidia-cuda", "sm_80", {"ptx81"}}; }

std::optional<KernelTarget> KernelTarget::of(ModuleOp kernels) {
  auto fields = kernels->getAttrOfType<DictionaryAttr>(exec::kTargetAttr);
  if (!fields) return std::nullopt;
  const auto text = [&](StringRef name) {
    auto value = fields.getAs<StringAttr>(name);
    return value ? value.getValue() : "";
  };
  SmallVector<StringRef> features;
  text("features").split(features, ',', /*MaxSplit=*/-1, /*KeepEmpty=*/false);
  return KernelTarget{
      text("triple").str(), text("processor").str(), {features.begin(), features.end()}};
}

void KernelTarget::record(ModuleOp kernels) const {
  Builder builder(kernels.getContext());
  kernels->setAttr(exec::kTargetAttr,
                   builder.getDictionaryAttr({
                       {"triple", builder.getStringAttr(triple)},
                       {"processor", builder.getStringAttr(processor)},
                       {"features", builder.getStringAttr(llvm::join(features, ","))},
                   }));
}

int64_t KernelTarget::lanes() const {
  if (llvm::is_contained(features, "avx512f")) return 16;
  return llvm::is_contained(features, "avx") ? 8 : 4;
}

LogicalResult targetCuda(ModuleOp module) {
  module->setAttr(exec::kCudaAttr, UnitAttr::get(module.getContext()));
  return success();
}

bool isForCuda(ModuleOp module) { return module->hasAttr(exec::kCudaAttr); }

}  // namespace meshwright
