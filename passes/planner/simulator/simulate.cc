#include "passes/planner/simulator/simulate.h"

#include "dialects/exec/ops.h"
#include "passes/codegen/program_writer.h"
#include "passes/codegen/target.h"
#include "passes/planner/simulator/counts.h"
#include "passes/planner/simulator/replay.h"
#include "passes/registry.h"
#include "runtime/program/data_type.h"

namespace meshwright::planner {
namespace {

/// The type in which most of the arithmetic is done, whose peak rate utilization is measured by.
program::DataType chiefTypeOf(ModuleOp module) {
  std::map<program::DataType, double> sizes{{program::F32, 0}};
  for (exec::TaskOp task : exec::tasksOf(module)) {
    for (Operation& op : task.getOps()) {
      if (!isa<exec::MatmulOp, exec::ConvolutionOp>(op)) continue;
      sizes[dataTypeOf(typeOf(op.getOperand(0)).getElementType())] +=
          static_cast<double>(elementsIn(op.getResult(0)));
    }
  }
  return std::ranges::max_element(sizes, {}, [](const auto& entry) { return entry.second; })->first;
}

}  // namespace

Prediction simulate(ModuleOp lowered, const program::Program& program, const plan::Cluster& cluster,
                    bool withTimeline) {
  const CostModel costs(cluster, program.world_size());
  Prediction prediction = replay(program, arithmeticOf(lowered, program), costs, withTimeline);
  prediction.modelFlops = modelFlopsOf(lowered);
  const double peak =
      costs.peakFlopsPerSecond(chiefTypeOf(lowered)) * program.world_size() / costs.crowding();
  if (prediction.step > 0) {
    prediction.modelFlopUtilization = prediction.modelFlops / (prediction.step * peak);
  }
  return prediction;
}

FailureOr<Prediction> simulate(ModuleOp module, const plan::Cluster& cluster) {
  if (!exec::kernelModuleOf(module)) {
    return emitError(module.getLoc(), "there are no tasks to simulate; run --plan-memory first");
  }
  OwningOpRef<ModuleOp> copy;
  if (!isLowered(module)) {
    copy = module.clone();
    module = *copy;
    const bool needsCode = cluster.has_cpu() && !isForCuda(module);
    if (failed(runPassesAfter(module, "plan-memory",
                              needsCode ? "count-instructions" : "describe-kernels",
                              isForCuda(module)))) {
      return failure();
    }
  }
  const FailureOr<program::Program> program = writeProgram(module, /*withCode=*/false);
  if (failed(program)) return failure();
  return simulate(module, *program, cluster);
}

}  // namespace meshwright::planner
