#include "passes/rematerialize/trial.h"

#include "dialects/exec/ops.h"
#include "passes/codegen/target.h"
#include "passes/registry.h"

namespace meshwright {

int64_t Trial::mostBytes(dist::MeshAttr mesh) const {
  int64_t most = 0;
  for (const auto [rank, bytes] : classes) {
    if (!mesh || mesh.getCoordinatesOf(rank)) most = std::max(most, bytes);
  }
  return most;
}

std::optional<Trial> Trial::of(ModuleOp module, function_ref<void(ModuleOp)> change) {
  const OwningOpRef<ModuleOp> copy = module.clone();
  change(*copy);
  const ScopedDiagnosticHandler quiet(module.getContext(), [](Diagnostic&) { return success(); });
  if (failed(runPassesAfter(*copy, "fit-memory", "plan-memory", isForCuda(module)))) {
    return std::nullopt;
  }
  Trial trial;
  for (auto ranks : copy.get().getOps<exec::RankClassOp>()) {
    trial.classes.push_back(
        {ranks.getRanks()[0], static_cast<int64_t>(ranks.getArenaBytes().value_or(0))});
  }
  if (auto rate = copy.get()->getAttrOfType<FloatAttr>(exec::kBubbleRateAttr)) {
    trial.bubbleRate = rate.getValueAsDouble();
  }
  return trial;
}

}  // namespace meshwright
