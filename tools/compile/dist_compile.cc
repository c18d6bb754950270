// dist-compile: compiles a model and a plan into a program for dist-run.
#include "frontend/calibration/calibrate.h"
#include "frontend/cluster_file.h"
#include "frontend/compile.h"
#include "frontend/debug/source.h"
#include "frontend/debug/variants.h"
#include "frontend/html_report/html_report.h"
#include "frontend/ir_dumps.h"
#include "frontend/model_kind.h"
#include "frontend/prediction_report.h"
#include "frontend/report.h"
#include "frontend/search/search.h"
#include "llvm/Support/Path.h"
#include "passes/codegen/program_writer.h"
#include "passes/codegen/target.h"
#include "passes/planner/cluster/description.h"
#include "passes/registry.h"
#include "runtime/io/file.h"
#include "runtime/program/program_file.h"
#include "runtime/support/errors.h"
#include "tools/compile/command_line.h"
#include "tools/compile/compile_request.h"
#include "tools/compile/exhaustion.h"

namespace meshwright {
namespace {

void listPasses(const Request& request) {
  const bool needsQuotes = request.plan.find_first_of(" \t{}'=,") != std::string::npos;
  llvm::outs() << "--apply-plan";
  if (!request.plan.empty()) {
    llvm::outs() << "=file=" << (needsQuotes ? '"' + request.plan + '"' : request.plan);
  }
  for (const StringRef name : passOrder(request.target == "cuda")) llvm::outs() << "\n--" << name;
  llvm::outs() << "\n";
}

LogicalResult prepareCluster(MLIRContext& context, const Request& request, PlanFile& plan) {
  if (!request.cluster.empty()) plan.setCluster(request.cluster);
  if (request.calibrate && failed(check(context, planner::localCluster(/*anew=*/true).status()))) {
    return failure();
  }
  if (!request.showCluster) return checkCluster(context, plan);
  const FailureOr<plan::Cluster> cluster = clusterOf(context, plan, request.target == "cuda");
  if (succeeded(cluster)) llvm::outs() << planner::clusterText(*cluster);
  return cluster;
}

LogicalResult applyCpu(ModuleOp module, const Request& request) {
  if (request.cpu.empty()) return success();
  if (!isLowered(module)) return chooseCpu(module, request.cpu);
  return emitError(module.getLoc(), "this module has its kernels already; leave --cpu out");
}

LogicalResult writeVariant(MLIRContext& context, const Request& request) {
  const absl::StatusOr<Exposure> exposure =
      request.expose.empty() ? Exposure::kNothing : exposureNamed(request.expose);
  if (failed(check(context, exposure.status()))) return failure();
  const FailureOr<CompiledModel> variant =
      compileVariant(context, request.model, {request.oneRank, *exposure});
  if (failed(variant)) return failure();
  return check(context, writeProgramFile(request.output, variant->program, variant->weights));
}

absl::StatusOr<std::string> reportText(const Request& request, ModuleOp lowered,
                                       const CompiledModel& compiled, const PlanFile& plan,
                                       const SearchResult* search) {
  if (request.report.empty()) return "";
  if (!wantsPage(request)) return jsonReport(lowered, compiled.program, plan, search);
  return htmlReport(lowered, compiled, plan, search,
                    {llvm::sys::path::filename(request.model).str(), request.trace});
}

LogicalResult run(const Request& request) {
  const std::unique_ptr<MLIRContext> context = makeToolContext("dist-compile");
  if (failed(check(*context, checkRequest(request)))) return failure();
  if (request.listPasses) {
    listPasses(request);
    return success();
  }
  if (wantsVariant(request)) return writeVariant(*context, request);
  FailureOr<PlanFile> plan = PlanFile::read(*context, request.plan);
  if (failed(plan) || failed(prepareCluster(*context, request, *plan))) return failure();
  if (isOnlyAboutCluster(request)) return success();
  FailureOr<ImportedModel> model = readModel(*context, request.model, *plan);
  if (failed(model) || failed(applyCpu(*model->module, request))) return failure();
  std::optional<ModelSnapshot> source;
  if (!request.noSource && !isLowered(*model->module)) source.emplace(*model->module);
  std::optional<SearchResult> search;
  if (plan->message().has_auto_()) {
    search = searchPlan(*model->module, *plan, request.target == "cuda");
    if (!search) return failure();
    *plan = search->plan;
    const bool isTaken = isStream(request.output) || isStream(request.report);
    (isTaken ? llvm::errs() : llvm::outs()) << search->text();
  }
  FailureOr<CompiledModel> compiled =
      compileModel(*model, *plan,
                   {request.target == "cuda", request.timePasses, !request.explain.empty(),
                    request.dumps, wantsPage(request)});
  if (failed(compiled)) return failure();
  if (!request.explain.empty()) {
    const std::string text = compiled->explanation.about(request.explain);
    if (text.empty()) {
      return check(*context, invalidInput("no value has the name or the location '",
                                          request.explain, "'; --explain '*' lists them all"));
    }
    llvm::outs() << text;
  }
  const absl::StatusOr<std::string> report =
      reportText(request, *model->module, *compiled, *plan, search ? &*search : nullptr);
  if (!report.ok()) return check(*context, report.status());
  absl::Status written;
  if (source) written = source->attachTo(compiled->weights, *model->module, plan->message());
  if (written.ok()) {
    written = writeProgramFile(request.output, compiled->program, compiled->weights);
  }
  if (written.ok() && !request.report.empty()) {
    written = writeFileAtomically(request.report, *report);
  }
  if (written.ok() && !request.timeline.empty()) {
    const FailureOr<std::string> timeline =
        predictedTimeline(*model->module, compiled->program, *plan);
    if (failed(timeline)) return failure();
    written = writeFileAtomically(request.timeline, *timeline);
  }
  if (written.ok() && !request.kernels.empty()) {
    written = writeFileAtomically(request.kernels, compiled->program.kernel_image());
  }
  return check(*context, written);
}

}  // namespace
}  // namespace meshwright

int main(int argc, char** argv) {
  meshwright::reportExhaustion("dist-compile");
  return mlir::succeeded(meshwright::run(meshwright::parseRequest(argc, argv))) ? 0 : 1;
}
