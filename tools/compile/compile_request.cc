#include "tools/compile/compile_request.h"

#include <filesystem>
#include <map>

#include "frontend/ir_dumps.h"
#include "frontend/model_kind.h"
#include "llvm/Support/FileSystem.h"
#include "passes/codegen/target.h"
#include "runtime/io/file.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"
#include "tools/compile/command_line.h"

namespace meshwright {
namespace {

absl::Status checkDestination(const std::string& path, const Request& request) {
  for (const std::string& source : {request.model, request.plan, request.cluster, request.trace}) {
    if (llvm::sys::fs::equivalent(path, source) && !isStream(path)) {
      return invalidInput("writing '", path, "' would destroy an input; choose another name");
    }
  }
  MW_RETURN_IF_ERROR(checkSparesModel(path, request.model));
  return checkWritable(path);
}

absl::Status checkDestinations(const Request& request) {
  std::map<std::filesystem::path, std::string> flags;  // By the file that each writes.
  for (const auto& [flag, path] :
       {std::pair("-o", request.output), std::pair("--report", request.report),
        std::pair("--timeline", request.timeline), std::pair("--kernels", request.kernels)}) {
    if (path.empty()) continue;
    MW_RETURN_IF_ERROR(checkDestination(path, request));
    std::error_code error;
    const std::filesystem::path file =
        std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
    if (file == "/dev/null") continue;
    const auto [first, isNew] = flags.try_emplace(error ? std::filesystem::path(path) : file, flag);
    if (isNew) continue;
    return invalidInput("'", path, "' is named twice, by ", first->second, " and by ", flag,
                        "; give each its own file");
  }
  return absl::OkStatus();
}

absl::Status checkCpu(const Request& request) {
  if (request.cpu.empty()) return absl::OkStatus();
  if (request.target == "cuda") {
    return invalidInput("--cpu is for the target cpu; a GPU's program runs beside any processor");
  }
  const std::string fault = cpuFault(request.cpu);
  return fault.empty() ? absl::OkStatus() : invalidInput(fault);
}

absl::Status checkTrace(const Request& request) {
  if (request.trace.empty()) return absl::OkStatus();
  if (!wantsPage(request)) {
    return invalidInput("--trace shows '", request.trace,
                        "' in an HTML report; add --report FILE.html");
  }
  return isStream(request.trace) ? absl::OkStatus() : MappedFile::open(request.trace).status();
}

/// A variant takes all else from its program.
absl::Status checkVariant(const Request& request) {
  const auto isGiven = [](const std::string& text) { return !text.empty(); };
  if (!wantsVariant(request) ||
      llvm::none_of(std::array{request.plan, request.report, request.timeline, request.kernels,
                               request.explain, request.dumps, request.cpu, request.cluster},
                    isGiven)) {
    return absl::OkStatus();
  }
  return invalidInput("--one-rank and --expose take only a program and -o");
}

}  // namespace

// The values are copied out, because linking the kernels resets LLVM's options.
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

absl::Status checkRequest(const Request& request) {
  if (request.target != "cpu" && request.target != "cuda") {
    return invalidInput("there is no target '", request.target, "'; use cpu or cuda");
  }
  MW_RETURN_IF_ERROR(checkCpu(request));
  if (request.listPasses || isOnlyAboutCluster(request)) return absl::OkStatus();
  if (request.model.empty() || request.output.empty()) {
    return invalidInput("usage: dist-compile MODEL [--plan PLAN] -o PROGRAM; --help says more");
  }
  MW_RETURN_IF_ERROR(checkVariant(request));
  MW_RETURN_IF_ERROR(checkDestinations(request));
  if (!request.dumps.empty()) MW_RETURN_IF_ERROR(IrDumps::checkFolder(request.dumps));
  return checkTrace(request);
}

bool isOnlyAboutCluster(const Request& request) {
  return request.model.empty() && (request.showCluster || request.calibrate);
}

bool wantsPage(const Request& request) {
  const StringRef name = request.report;
  return name.ends_with_insensitive(".html") || name.ends_with_insensitive(".htm");
}

bool wantsVariant(const Request& request) { return request.oneRank || !request.expose.empty(); }

}  // namespace meshwright
