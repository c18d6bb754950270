#include "frontend/search/trial.h"

#include "dialects/exec/ops.h"
#include "frontend/plan/apply.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "passes/locations.h"
#include "passes/model.h"
#include "passes/planner/simulator/simulate.h"
#include "passes/registry.h"
#include "passes/rematerialize/rematerialize.h"

namespace meshwright {
namespace {

LogicalResult runPassesUpTo(ModuleOp module, StringRef last, bool forCuda) {
  registerCompilerPasses();
  PassManager first(module.getContext(), ModuleOp::getOperationName());
  first.enableVerifier(false);
  const StringRef name = passOrder(forCuda).front();
  return success(succeeded(parsePassPipeline(name, first)) && succeeded(first.run(module)) &&
                 succeeded(runPassesAfter(module, name, last, forCuda)));
}

/// The user's regions have names, and the compiler's have numbers.
bool hasFittedRegions(ModuleOp module) {
  return llvm::any_of(*modelBody(module), [](Operation& op) {
    return isa_and_present<IntegerAttr>(factOf(op.getLoc(), kRecomputeFact));
  });
}

MemoryUse memoryUseOf(ModuleOp lowered) {
  MemoryUse use;
  int64_t rank = 0;
  for (auto ranks : lowered.getOps<exec::RankClassOp>()) {
    const auto bytes = static_cast<int64_t>(ranks.getArenaBytes().value_or(0));
    if (bytes > use.total) std::tie(use.total, rank) = std::pair(bytes, ranks.getRanks()[0]);
  }
  for (auto tensor : lowered.getOps<exec::TensorOp>()) {
    const auto coordinates = tensor.getSharding().getMesh().getCoordinatesOf(rank);
    if (!coordinates) continue;
    const auto sharding = dist::Sharding::from(tensor.getSharding(), tensor.getType().getShape());
    int64_t bytes = elementsIn(sharding.localShape(*coordinates)) *
                    byteWidthOf(tensor.getType().getElementType());
    if (tensor.getBucket() && !tensor.getWhole()) bytes /= tensor.getCutsAttr().size() - 1;
    if (tensor.getRole() == exec::Role::Parameter || tensor.getRole() == exec::Role::Buffer) {
      use.weights += bytes;
    } else if (tensor.getRole() == exec::Role::OptimizerState) {
      use.optimizerState += bytes;
    } else {
      use.inputsAndOutputs += bytes;
    }
  }
  return use;
}

}  // namespace

Outcome tryPlan(ModuleOp module, const PlanFile& plan, const plan::Cluster& cluster, bool forCuda,
                bool fits) {
  Outcome outcome;
  const ScopedDiagnosticHandler quiet(module.getContext(), [&](Diagnostic& diagnostic) {
    if (outcome.error.empty() && diagnostic.getSeverity() == DiagnosticSeverity::Error) {
      outcome.error = diagnostic.str();
    }
  });
  const OwningOpRef<ModuleOp> copy = module.clone();
  if (failed(applyPlan(*copy, plan))) return outcome;
  if (!fits) copy.get()->removeAttr(kMemoryAttr);
  if (failed(runPassesUpTo(*copy, "fit-memory", forCuda))) return outcome;
  outcome.wasFitted = fits && hasFittedRegions(*copy);
  if (failed(runPassesAfter(*copy, "fit-memory", "plan-memory", forCuda))) return outcome;
  outcome.memory = memoryUseOf(*copy);
  outcome.prediction = planner::simulate(*copy, cluster);
  return outcome;
}

}  // namespace meshwright
