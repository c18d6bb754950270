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
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "passes/codegen/program_writer.h"
#include "passes/codegen/target.h"
#include "passes/planner/cluster/description.h"
#include "passes/registry.h"
#include "runtime/io/file.h"
#include "runtime/program/program_file.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"
#include "tools/compile/command_line.h"

namespace meshwright {
namespace {

struct Request {
  std::string model;
  std::string plan;
  std::string output;
  std::string target;
  std::string report;
  std::string kernels;
  std::string explain;
  bool listPasses = false;
  bool timePasses = false;
  std::string cluster;
  std::string timeline;
  bool showCluster = false;
  bool calibrate = false;
  std::string cpu;
  std::string dumps;
  std::string trace;
  bool noSource = false;
  bool oneRank = false;
  std::string expose;
};

/// The values are copied out, because linking the kernels resets LLVM's options.
Request parseRequest(int argc, char** argv) {
  namespace cl = llvm::cl;
  static cl::OptionCategory options("Options");
  static const cl::opt<std::string> model(cl::Positional, cl::desc("MODEL"), cl::cat(options));
  static const cl::opt<std::string> plan("plan", cl::value_desc("PLAN"), cl::cat(options),
                                         cl::desc("The mesh, shardings, loss and optimizer"));
  static const cl::opt<std::string> output("o", cl::value_desc("PROGRAM"), cl::cat(options),
                                           cl::desc("The file to write"));
  static const cl::opt<std::string> target("target", cl::value_desc("cpu|cuda"), cl::init("cpu"),
                                           cl::desc("What the ranks run on"), cl::cat(options));
  static const cl::opt<std::string> report("report", cl::value_desc("FILE.json|FILE.html"),
                                           cl::cat(options),
                                           cl::desc("Describe the shardings, memory and traffic"));
  static const cl::opt<std::string> kernels(
      "kernels", cl::value_desc("FILE"), cl::cat(options),
      cl::desc("Also write the kernels: PTX, or a shared object"));
  static const cl::opt<std::string> explain(
      "explain", cl::value_desc("PATTERN"), cl::cat(options),
      cl::desc("Say why values of this name or source line are split, and what moves them"));
  static const cl::opt<bool> listPasses("list-passes", cl::cat(options),
                                        cl::desc("Only print the passes, as flags of dist-opt"));
  static const cl::opt<bool> timePasses("timing", cl::desc("Print each pass's time"),
                                        cl::cat(options));
  static const cl::opt<std::string> cluster(
      "cluster", cl::value_desc("a100|h100|local|FILE"), cl::cat(options),
      cl::desc("The machines for which steps are predicted; by default, this one"));
  static const cl::opt<std::string> timeline(
      "timeline", cl::value_desc("FILE.json"), cl::cat(options),
      cl::desc("Write a predicted step, in the format of dist-run's --trace"));
  static const cl::opt<std::string> trace(
      "trace", cl::value_desc("FILE.json"), cl::cat(options),
      cl::desc("Show this file from dist-run's --trace beside the HTML report's prediction"));
  static const cl::opt<bool> showCluster(
      "show-cluster", cl::cat(options),
      cl::desc("Print the cluster, as a file that can be edited"));
  static const cl::opt<bool> calibrate("calibrate", cl::cat(options),
                                       cl::desc("Measure this machine again"));
  static const cl::opt<std::string> cpu(
      "cpu", cl::value_desc("NAME"), cl::cat(options),
      cl::desc("Compile for native (default), x86-64, x86-64-v2, x86-64-v3, x86-64-v4 or aarch64"));
  static const cl::opt<std::string> dumps(
      "dump-ir", cl::value_desc("DIR"), cl::cat(options),
      cl::desc("Write the IR after each pass into a new folder"));
  static const cl::opt<bool> noSource(
      "no-source", cl::cat(options),
      cl::desc(
          "Leave out the model's text, which dist-run needs for --check and to explain a NaN"));
  static const cl::opt<bool> oneRank(
      "one-rank", cl::cat(options),
      cl::desc("MODEL is a program: compile it again for one rank, as dist-run --check does"));
  static const cl::opt<std::string> expose(
      "expose", cl::value_desc("values|gradients|health"), cl::cat(options),
      cl::desc("MODEL is a program: compile it again, with those as further outputs"));
  parseCommandLine(
      argc, argv, "dist-compile", options,
      "dist-compile compiles an ONNX, Paddle or MLIR model into a program for dist-run.\n");
  return {model,      plan,       output,   target,   report,      kernels,   explain,
          listPasses, timePasses, cluster,  timeline, showCluster, calibrate, cpu,
          dumps,      trace,      noSource, oneRank,  expose};
}

bool isOnlyAboutCluster(const Request& request) {
  return request.model.empty() && (request.showCluster || request.calibrate);
}

absl::Status checkDestination(const std::string& path, const Request& request) {
  for (const std::string& source : {request.model, request.plan, request.cluster, request.trace}) {
    if (llvm::sys::fs::equivalent(path, source) && !isStream(path)) {
      return invalidInput("writing '", path, "' would destroy an input; choose another name");
    }
  }
  MW_RETURN_IF_ERROR(checkSparesModel(path, request.model));
  return checkWritable(path);
}

absl::Status checkCpu(const Request& request) {
  if (request.cpu.empty()) return absl::OkStatus();
  if (request.target == "cuda") {
    return invalidInput("--cpu is for the target cpu; a GPU's program runs beside any processor");
  }
  const std::string fault = cpuFault(request.cpu);
  return fault.empty() ? absl::OkStatus() : invalidInput(fault);
}

bool wantsPage(const Request& request) {
  const StringRef name = request.report;
  return name.ends_with_insensitive(".html") || name.ends_with_insensitive(".htm");
}

absl::Status checkTrace(const Request& request) {
  if (request.trace.empty()) return absl::OkStatus();
  if (!wantsPage(request)) {
    return invalidInput("--trace shows '", request.trace,
                        "' in an HTML report; add --report FILE.html");
  }
  return isStream(request.trace) ? absl::OkStatus() : MappedFile::open(request.trace).status();
}

absl::Status checkRequest(const Request& request) {
  if (request.target != "cpu" && request.target != "cuda") {
    return invalidInput("there is no target '", request.target, "'; use cpu or cuda");
  }
  MW_RETURN_IF_ERROR(checkCpu(request));
  if (request.listPasses || isOnlyAboutCluster(request)) return absl::OkStatus();
  if (request.model.empty() || request.output.empty()) {
    return invalidInput("usage: dist-compile MODEL [--plan PLAN] -o PROGRAM; --help says more");
  }
  MW_RETURN_IF_ERROR(checkDestination(request.output, request));
  if (!request.dumps.empty()) MW_RETURN_IF_ERROR(IrDumps::checkFolder(request.dumps));
  if (!request.kernels.empty()) MW_RETURN_IF_ERROR(checkDestination(request.kernels, request));
  if (!request.timeline.empty()) {
    if (request.timeline == request.output || request.timeline == request.report) {
      return invalidInput("'", request.timeline,
                          "' is named twice; give the timeline its own file");
    }
    MW_RETURN_IF_ERROR(checkDestination(request.timeline, request));
  }
  MW_RETURN_IF_ERROR(checkTrace(request));
  if (request.report.empty()) return absl::OkStatus();
  if (request.report == request.output) {
    return invalidInput("cannot write the report to '", request.report,
                        "'; name a .json or .html file");
  }
  return checkDestination(request.report, request);
}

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
  if (!request.plan.empty() || !request.report.empty()) {
    return check(context, invalidInput("--one-rank and --expose take only a program and -o"));
  }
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
  if (request.oneRank || !request.expose.empty()) return writeVariant(*context, request);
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
  return mlir::succeeded(meshwright::run(meshwright::parseRequest(argc, argv))) ? 0 : 1;
}
