#include "frontend/debug/variants.h"

#include "frontend/debug/exposure.h"
#include "frontend/debug/one_rank.h"
#include "frontend/debug/source.h"
#include "frontend/plan/apply.h"
#include "mlir/IR/Verifier.h"
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/pipeline/options.h"
#include "passes/registry.h"
#include "passes/rematerialize/rematerialize.h"
#include "runtime/program/attachments.h"

namespace meshwright {
namespace {

/// Further outputs may add tasks, which a table does not list.
LogicalResult replaceTable(ModuleOp module) {
  FailureOr<plan::Pipeline> pipeline = pipelineOf(module);
  if (failed(pipeline) || pipeline->schedule() != "table") return pipeline;
  pipeline->clear_table();
  pipeline->set_schedule(virtualStagesOf(*pipeline) > 1 ? "vpp" : "1f1b");
  setPipeline(module, *pipeline);
  return success();
}

program::DataType coarsestFloatIn(Block& body) {
  program::DataType coarsest = program::F32;
  for (Operation& op : body) {
    for (const Value result : op.getResults()) {
      if (typeOf(result).getElementType().isBF16()) return program::BF16;
      if (typeOf(result).getElementType().isF16()) coarsest = program::F16;
    }
  }
  return coarsest;
}

FailureOr<ProbeList> lowerVariant(ModuleOp module, const VariantRequest& request, bool forCuda) {
  Block& body = *modelBody(module);
  const bool hasLocalMap = !body.getOps<dist::LocalMapOp>().empty();
  // A local map's result is defined by the layout, so it is written out while that is there.
  if (failed(expandLocalMaps(module)) || failed(replaceTable(module))) return failure();
  ProbeList list;
  if (request.exposure == Exposure::kValues) list = exposeValues(body);
  if (request.exposure == Exposure::kGradients) list = exposeGradients(body);
  if (request.exposure != Exposure::kHealth) module->removeAttr(kMemoryAttr);
  if (request.oneRank && failed(moveToOneRank(module))) return failure();

  registerCompilerPasses();
  if (failed(runPassesAfter(module, "expand-local-maps", "find-attention", forCuda)))
    return failure();
  if (request.exposure == Exposure::kHealth) noteOpNames(body);
  if (failed(runPassesAfter(module, "find-attention", "round-values", forCuda))) return failure();
  if (request.exposure == Exposure::kHealth) list = exposeHealth(body);
  list.hasLocalMap = hasLocalMap;
  list.coarsestFloat = coarsestFloatIn(body);
  if (failed(verify(module)) || failed(verifyLabelsAndSizes(body)) ||
      failed(runPassesAfter(module, "round-values", passOrder(forCuda).back(), forCuda)) ||
      failed(verify(module))) {
    return failure();
  }
  // The limit has guided recomputation, and the probes may exceed it.
  module->removeAttr(kMemoryAttr);
  return list;
}

}  // namespace

FailureOr<CompiledModel> compileVariant(MLIRContext& context, const std::string& path,
                                        const VariantRequest& request) {
  const absl::StatusOr<ProgramFile> file = readProgramFile(path);
  if (failed(check(context, file.status()))) return failure();
  FailureOr<ProgramSource> source = readSource(context, *file);
  if (failed(source) || failed(applyPlan(*source->model.module, source->plan))) return failure();
  const bool forCuda = file->program.target().kind() == program::Target::CUDA;
  const FailureOr<ProbeList> list = lowerVariant(*source->model.module, request, forCuda);
  if (failed(list)) return failure();
  FailureOr<CompiledModel> compiled =
      compileModel(source->model, source->plan.with({}), {.forCuda = forCuda});
  if (failed(compiled) ||
      failed(check(context, attach(compiled->weights, kProbesAttachment, encodeProbes(*list))))) {
    return failure();
  }
  return compiled;
}

}  // namespace meshwright
