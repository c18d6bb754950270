#include "passes/codegen/target.h"

#include "dialects/exec/ops.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/Triple.h"
#include "passes/passes.h"
#include "runtime/program/instruction_limit.h"

namespace meshwright {
namespace {

constexpr StringLiteral kCpuAttr = "exec.cpu";
constexpr StringLiteral kNative = "native";
constexpr StringLiteral kArm = "aarch64";

/// A level of the x86-64 ABI, and those of its new extensions that kernels gain from.
struct Level {
  StringLiteral name;
  InstructionSet set;
  StringLiteral features;
};

constexpr Level kLevels[] = {
    {"x86-64", InstructionSet::kBaseline, ""},
    {"x86-64-v2", InstructionSet::kAvx2, "sse4.2"},
    {"x86-64-v3", InstructionSet::kAvx2, "avx avx2 f16c fma"},
    {"x86-64-v4", InstructionSet::kAvx512, "avx512f avx512bw avx512dq avx512vl"},
};

std::optional<KernelTarget> cpuNamed(StringRef name) {
  if (name == kNative) return KernelTarget::host();
  if (name == kArm) return KernelTarget{"aarch64-unknown-linux-gnu", "generic"};
  KernelTarget target{"x86_64-unknown-linux-gnu", "x86-64"};
  for (const Level& level : kLevels) {
    for (const StringRef feature : llvm::split(level.features, ' ')) {
      if (!feature.empty()) target.features.emplace_back(feature);
    }
    if (level.name == name) return target;
  }
  return std::nullopt;
}

}  // namespace

KernelTarget KernelTarget::host() {
  KernelTarget target{llvm::sys::getProcessTriple(), "generic"};
  if (!llvm::Triple(target.triple).isX86()) return target;
  target.processor = "x86-64";
  const InstructionSet limit = instructionLimit().value_or(InstructionSet::kAvx512);
  const llvm::StringMap<bool> present = llvm::sys::getHostCPUFeatures();
  for (const Level& level : kLevels) {
    for (const StringRef feature : llvm::split(level.features, ' ')) {
      if (level.set <= limit && present.lookup(feature)) target.features.emplace_back(feature);
    }
  }
  return target;
}

FailureOr<KernelTarget> KernelTarget::chosenCpu(ModuleOp module) {
  auto chosen = module->getAttrOfType<StringAttr>(kCpuAttr);
  const StringRef name = chosen ? chosen.getValue() : StringRef(kNative);
  if (const std::optional<KernelTarget> target = cpuNamed(name)) return *target;
  return emitError(module.getLoc(), cpuFault(name));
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

std::string cpuFault(StringRef name) {
  if (cpuNamed(name)) return "";
  std::string text = ("there is no CPU '" + name + "'; use " + kNative).str();
  for (const Level& level : kLevels) text += ", " + level.name.str();
  return text + " or " + kArm.str();
}

LogicalResult chooseCpu(ModuleOp module, StringRef name) {
  module->setAttr(kCpuAttr, StringAttr::get(module.getContext(), name));
  return KernelTarget::chosenCpu(module);
}

LogicalResult targetCuda(ModuleOp module) {
  module->setAttr(exec::kCudaAttr, UnitAttr::get(module.getContext()));
  return success();
}

bool isForCuda(ModuleOp module) { return module->hasAttr(exec::kCudaAttr); }

}  // namespace meshwright
