#include "frontend/prediction_report.h"

#include "frontend/cluster_file.h"
#include "passes/codegen/target.h"
#include "passes/planner/cluster/cost_model.h"
#include "passes/planner/simulator/simulate.h"
#include "passes/planner/simulator/timeline.h"

namespace meshwright {
namespace {

namespace json = llvm::json;

constexpr double kMilliseconds = 1e3;

json::Object describeShares(const planner::TimeShares& shares) {
  return json::Object{{"compute_ms", shares.compute * kMilliseconds},
                      {"exposed_communication_ms", shares.exposedCommunication * kMilliseconds},
                      {"bubble_ms", shares.bubble * kMilliseconds}};
}

/// A program is of use without a prediction.
FailureOr<plan::Cluster> clusterOrWarning(ModuleOp lowered, const PlanFile& plan) {
  std::optional<Diagnostic> complaint;
  FailureOr<plan::Cluster> cluster;
  {
    const ScopedDiagnosticHandler held(lowered.getContext(), [&](Diagnostic& diagnostic) {
      complaint = std::move(diagnostic);
      return success();
    });
    cluster = clusterOf(*lowered.getContext(), plan, isForCuda(lowered));
  }
  if (complaint) {
    emitWarning(complaint->getLocation()) << "there is no prediction: " << complaint->str();
  }
  return cluster;
}

}  // namespace

std::optional<Forecast> addPrediction(json::Object& report, ModuleOp lowered,
                                      const program::Program& program, const PlanFile& plan,
                                      bool withTimeline) {
  report["predicted_step_ms"] = nullptr;
  report["predicted"] = nullptr;
  const FailureOr<plan::Cluster> cluster = clusterOrWarning(lowered, plan);
  if (failed(cluster)) return std::nullopt;
  planner::Prediction prediction = planner::simulate(lowered, program, *cluster, withTimeline);
  const double memory = planner::CostModel(*cluster, program.world_size()).memoryBytes();
  json::Object whole = describeShares(prediction.shares);
  whole["cluster"] = json::fixUTF8(cluster->name());
  whole["peak_bytes"] = prediction.peakBytes;
  whole["fits_in_memory"] = static_cast<double>(prediction.peakBytes) <= memory;
  whole["model_flops"] = prediction.modelFlops;
  whole["model_flop_utilization"] = prediction.modelFlopUtilization;
  report["predicted_step_ms"] = prediction.step * kMilliseconds;
  report["predicted"] = std::move(whole);
  for (auto [entry, own] : llvm::zip_equal(*report.getArray("rank_classes"), prediction.classes)) {
    json::Object times = describeShares(own.shares);
    times["communication_ms"] = own.communication * kMilliseconds;
    (*entry.getAsObject())["predicted"] = std::move(times);
  }
  return Forecast{*cluster, std::move(prediction)};
}

FailureOr<std::string> predictedTimeline(ModuleOp lowered, const program::Program& program,
                                         const PlanFile& plan) {
  const FailureOr<plan::Cluster> cluster =
      clusterOf(*lowered.getContext(), plan, isForCuda(lowered));
  if (failed(cluster)) return failure();
  return planner::timelineJson(program,
                               planner::simulate(lowered, program, *cluster, /*withTimeline=*/true),
                               cluster->name());
}

}  // namespace meshwright
