#include "frontend/html_report/html_report.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "frontend/html_report/collectives.h"
#include "frontend/html_report/measured.h"
#include "frontend/html_report/memory.h"
#include "frontend/html_report/page.h"
#include "frontend/html_report/tensors.h"
#include "frontend/html_report/timeline.h"
#include "frontend/prediction_report.h"
#include "passes/pipeline/options.h"
#include "passes/zero/options.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace html {
namespace {

json::Object describeSettings(ModuleOp lowered, const program::Program& program) {
  json::Object settings{
      {"version", program.compiler_version()},
      {"target", program.target().kind() == program::Target::CUDA ? "cuda" : "cpu"},
      {"trains", program.rank_classes(0).has_train()}};
  if (lowered->hasAttr(kPipelineAttr)) {
    const plan::Pipeline pipeline = pipelineOf(lowered).value_or(plan::Pipeline());
    settings["pipeline"] = json::Object{{"axis", json::fixUTF8(pipeline.axis())},
                                        {"schedule", pipeline.schedule()},
                                        {"micro_batches", pipeline.micro_batches()},
                                        {"virtual_stages", pipeline.virtual_stages()}};
  }
  if (lowered->hasAttr(kZeroAttr))
    settings["zero"] = zeroOf(lowered).value_or(plan::Zero()).stage();
  return settings;
}

void addToClasses(json::Object& data, ModuleOp lowered, const program::Program& program,
                  const std::optional<Forecast>& forecast) {
  std::optional<planner::CostModel> costs;
  std::optional<planner::Routes> routes;
  if (forecast) {
    routes.emplace(program, costs.emplace(forecast->cluster, program.world_size()));
    data["memory_bytes"] = costs->memoryBytes();
  }
  Texts texts;
  for (int index = 0; auto ranks : lowered.getOps<exec::RankClassOp>()) {
    const ClassView view{program, program.rank_classes(index),
                         llvm::to_vector(ranks.getOps<exec::TaskOp>()),
                         forecast ? &forecast->prediction.classes[index] : nullptr};
    json::Object& entry = *(*data.getArray("rank_classes"))[index].getAsObject();
    // The page has no use for these, which are long.
    entry.erase("parameters");
    entry.erase("work");
    addTimeline(entry, view, texts);
    addCollectives(entry, view, index++, routes ? &*routes : nullptr, texts);
    entry["memory"] = describeMemory(view, forecast ? forecast->prediction.step : 0);
  }
  data["texts"] = texts.take();
}

/// With no "<" left in the data, nothing in it can end its element or start another.
std::string fillPage(json::Object data) {
  const std::string text = llvm::formatv("{0}", json::Value(std::move(data)));
  return absl::StrCat(kPageBeforeData, absl::StrReplaceAll(text, {{"<", "\\u003c"}}),
                      kPageAfterData);
}

}  // namespace
}  // namespace html

absl::StatusOr<std::string> htmlReport(ModuleOp lowered, const CompiledModel& compiled,
                                       const PlanFile& plan, const SearchResult* search,
                                       const PageOptions& options) {
  const program::Program& program = compiled.program;
  llvm::json::Object data = describeProgram(lowered, program, plan, search);
  if (!options.trace.empty()) {
    MW_ASSIGN_OR_RETURN(data["trace"], html::lastStepOfTrace(options.trace, program));
  }
  data["title"] = llvm::json::fixUTF8(options.title);
  data["settings"] = html::describeSettings(lowered, program);
  html::addTensors(data, lowered, program, compiled.activations);
  html::addToClasses(data, lowered, program,
                     addPrediction(data, lowered, program, plan, /*withTimeline=*/true));
  return html::fillPage(std::move(data));
}

}  // namespace meshwright
