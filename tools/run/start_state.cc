#include "tools/run/start_state.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_format.h"
#include "runtime/checkpoint/load.h"
#include "runtime/checkpoint/resume.h"
#include "runtime/io/weight_files.h"
#include "runtime/program/random.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"
#include "tools/run/paths.h"
#include "tools/run/same_inputs.h"

namespace meshwright {
namespace {

std::vector<std::vector<std::string>> parameterNames(const program::Program& program) {
  std::vector<std::vector<std::string>> parameters;
  for (const program::Tensor& tensor : program.tensors()) {
    if (tensor.role() != program::Tensor::PARAMETER) continue;
    parameters.emplace_back(tensor.aliases().begin(), tensor.aliases().end())
        .push_back(tensor.name());
  }
  return parameters;
}

// A program with no optimizer may still change buffers, and count steps for its random numbers.
bool savesOnlyToLoseState(const Request& request, const Session& session) {
  if (!savesWhereItLoads(request)) return false;
  if (!session.trains()) return true;
  const auto isOptimizers = [](program::Tensor::Role role, std::string_view name) {
    return role == program::Tensor::OPTIMIZER_STATE && name != kRandomStepName;
  };
  for (const program::Tensor& tensor : session.program().tensors()) {
    if (isOptimizers(tensor.role(), tensor.name())) return false;
  }
  const absl::StatusOr<Manifest> saved = readManifest(request.load);
  return saved.ok() && std::ranges::any_of(saved->tensors, [&](const Manifest::Tensor& tensor) {
           return isOptimizers(tensor.role, tensor.name);
         });
}

// The step from which the first of a job's runs set out. --load may have changed or gone since.
absl::StatusOr<int64_t> firstRunsStart(const Request& request, const std::string& resumed) {
  const int64_t recorded = readManifest(resumed).value_or(Manifest()).firstStep;
  if (recorded > 0) return recorded;
  if (request.load.empty() || !namesCheckpoint(request.load)) return 0;
  MW_ASSIGN_OR_RETURN(const Manifest manifest, readManifest(request.load));
  return manifest.steps;
}

}  // namespace

absl::Status loadState(const Request& request, Session& session) {
  const std::string& path = request.load;
  if (namesCheckpoint(path)) {
    // What is saved again must be whole.
    return loadCheckpoint(path, session, request.save.empty() ? request.kind : StepKind::kTrain);
  }
  if (std::filesystem::path(path).filename().string().starts_with("meshwright-save")) {
    return invalidInput("'", path, "' is one file of a checkpoint; give --load its folder");
  }
  MW_ASSIGN_OR_RETURN(TensorSet weights, readWeightFiles(path));
  MW_RETURN_IF_ERROR(checkSameWeights(weights, session.processes()));
  if (const std::string how = fitPrefix(weights, parameterNames(session.program()));
      !how.empty() && session.processes().isFirst()) {
    absl::FPrintF(stderr, "dist-run: note: the names in '%s' are taken %s\n", path, how);
  }
  const absl::StatusOr<std::vector<std::string>> unused = session.setWeights(weights);
  MW_RETURN_IF_ERROR(withPrefix(unused.status(), absl::StrCat("in '", path, "', ")));
  if (!unused->empty() && session.processes().isFirst()) {
    absl::FPrintF(stderr, "dist-run: note: the program has no use for %s in '%s'\n",
                  formatNames(*unused), path);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<int64_t>> resume(Request& request, Session& session) {
  ProcessGroup& processes = session.processes();
  const auto load = [&](const std::string& path) { return loadCheckpoint(path, session); };
  MW_ASSIGN_OR_RETURN(const Resumption found, resumeFromLastGood(request.save, processes, load));
  MW_RETURN_IF_ERROR(processes.agree(
      processes.isFirst() ? checkCheckpointDestination(request.save) : absl::OkStatus(),
      "checking the destinations"));
  for (const std::string& warning : found.warnings) {
    absl::FPrintF(stderr, "dist-run: warning: %s\n", warning);
  }
  if (found.checkpoint.empty()) return std::nullopt;

  MW_ASSIGN_OR_RETURN(const int64_t start, firstRunsStart(request, found.checkpoint));
  const int64_t reached = session.progress().steps;
  if (reached < start) {
    return invalidInput("'", request.save, "' holds step ", reached, ", which is before step ",
                        start, " of --load, and so is another run's; save to another folder");
  }
  request.load = found.checkpoint;
  request.steps = std::max<int64_t>(0, request.steps - (reached - start));
  if (!processes.isFirst()) return start;
  absl::FPrintF(stderr, "dist-run: note: resuming after step %d from '%s', with %d steps left\n",
                reached, found.checkpoint, request.steps);
  return start;
}

absl::Status checkSaveLosesNothing(const Request& request, const Session& session) {
  if (!savesOnlyToLoseState(request, session)) return absl::OkStatus();
  return invalidInput("the program has no optimizer, so saving over '", request.save,
                      "' would only drop its optimizer state; leave --save out");
}

}  // namespace meshwright
