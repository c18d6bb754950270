#include "tools/run/request.h"

#include <algorithm>
#include <array>

#include "absl/strings/numbers.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

constexpr std::array kFlags = {
    Flag{"--data", "FILE", "Safetensors, .npz, .npy or a folder of them; may be repeated."},
    Flag{"--shuffle", "SEED|none", "Take the data in a new random order in each epoch."},
    Flag{"--last-batch", "MODE", "For rows that fill no batch: wrap (default), drop or refuse."},
    Flag{"--steps", "N", "How many steps this run makes (default 1)."},
    Flag{"--eval", "", "Run the forward pass only, and leave the state as it is."},
    Flag{"--eval-data", "FILE", "Held-out data, to be evaluated after the last step; as --data."},
    Flag{"--eval-every", "N", "Also evaluate it after each step whose number is a multiple of N."},
    Flag{"--eval-steps", "N", "Evaluate only its first N batches."},
    Flag{"--outputs", "FILE.safetensors", "Write the last step's outputs."},
    Flag{"--metrics", "FILE.jsonl", "Write a line for each step."},
    Flag{"--tensorboard", "DIR", "Write the same numbers as an event file in that folder."},
    Flag{"--check", "", "Take each step on one rank too, and name the first value that differs."},
    Flag{"--check-tolerance", "FACTOR", "Allow that many times the usual differences."},
    Flag{"--find-nan", "STEP|never", "Only say why that step's loss is not finite; or never look."},
    Flag{"--trace", "FILE.json", "Write a timeline of each rank's instructions, for Perfetto."},
    Flag{"--profile", "", "Print where the time goes, and how near it is to the machine's limits."},
    Flag{"--profile-json", "FILE.json", "Write all of that profile's rows."},
    Flag{"--timeout", "SECONDS", "How long a rank may go without progress (default 1800)."},
    Flag{"--load", "DIR|FILE", "Carry on from a checkpoint, or take weights from files."},
    Flag{"--save", "DIR", "Save a checkpoint after the last step, or on SIGTERM."},
    Flag{"--save-every", "N", "Also save after each step whose number is a multiple of N."},
    Flag{"--resume", "", "Carry on from the last good save, if any, and end where it was to end."},
    Flag{"--keep", "N", "How many checkpoints the folder keeps (default 3 with --save-every)."},
    Flag{"--no-snapshot", "", "Let --save-every write from the state itself, and use no memory."},
    Flag{"--threads", "N", "Threads for each CPU rank (default: an equal share of the cores)."},
    Flag{"--no-cuda-graph", "", "Launch a GPU's kernels one by one, not as a CUDA graph."},
    Flag{"--tf32", "", "Let a GPU round the operands of float32 matmuls to TF32."},
};

absl::StatusOr<Clock::duration> parseTimeout(const CommandLine& line) {
  constexpr double kMostSeconds = 1e9;
  double seconds = 1800;
  if (line.has("--timeout") &&
      !(absl::SimpleAtod(line.text("--timeout"), &seconds) && seconds > 0)) {
    return invalidInput("--timeout is '", line.text("--timeout"),
                        "'; give a number of seconds above 0");
  }
  return std::chrono::ceil<Clock::duration>(
      std::chrono::duration<double>(std::min(seconds, kMostSeconds)));
}

std::vector<std::string> replayCommand(const CommandLine& line) {
  const std::string& program = line.positional().front();
  std::vector<std::string> command = {"dist-run", (program.starts_with('-') ? "./" : "") + program};
  for (const char* flag :
       {"--data", "--shuffle", "--last-batch", "--eval", "--threads", "--tf32"}) {
    for (const std::string& value : line.texts(flag)) {
      command.push_back(value.empty() ? flag : absl::StrCat(flag, "=", value));
    }
  }
  return command;
}

absl::Status checkCombination(const Request& request) {
  const bool evaluates = !request.heldOut.paths.empty();
  if (request.saveEvery > 0 && request.kind == StepKind::kEval) {
    return invalidInput("--eval changes nothing that --save-every could save; drop one of them");
  }
  if (request.resumes && request.kind == StepKind::kEval) {
    return invalidInput("--eval makes no progress that --resume could carry on; drop one of them");
  }
  if (evaluates && request.kind == StepKind::kEval) {
    return invalidInput(
        "--eval-data is for a run that trains; to evaluate all of it and nothing else, give "
        "--steps 0 in place of --eval");
  }
  if (evaluates && request.session.profile) {
    return invalidInput("a profile is of one kind of step; drop --eval-data");
  }
  if (request.steps > 0) return absl::OkStatus();
  for (const auto& [subject, isAsked] : {std::pair{"--outputs", !request.outputs.empty()},
                                         {"a profile", request.session.profile},
                                         {"--check", request.debug.checks}}) {
    if (isAsked) return invalidInput(subject, " needs a step to run, and --steps is 0");
  }
  return absl::OkStatus();
}

}  // namespace

constinit const Tool kDistRun = {
    "dist-run",
    "Usage: dist-run PROGRAM --data FILE [options]\n\n"
    "Runs all the ranks of a program that dist-compile made. Under mpirun, srun or\n"
    "torchrun --no-python it runs one of them.",
    kFlags};

absl::StatusOr<Request> Request::parse(const CommandLine& line) {
  if (line.positional().size() != 1) {
    return invalidInput("expected one program and got ", formatNames(line.positional()),
                        "; usage: dist-run PROGRAM --data FILE [options]");
  }
  Request request;
  request.program = line.positional().front();
  MW_ASSIGN_OR_RETURN(request.data, DataRequest::parse(line));
  MW_ASSIGN_OR_RETURN(request.heldOut, HeldOutRequest::parse(line));
  MW_ASSIGN_OR_RETURN(request.debug, DebugRequest::parse(line));
  request.replay = replayCommand(line);
  request.load = request.debug.startFor(line.text("--load"));
  request.tensorboard = line.text("--tensorboard");
  request.outputs = line.text("--outputs");
  request.metrics = line.text("--metrics");
  request.trace = line.text("--trace");
  request.profile = line.text("--profile-json");
  request.printsProfile = line.has("--profile");
  request.save = line.text("--save");
  request.resumes = line.has("--resume");
  request.kind = line.has("--eval") ? StepKind::kEval : StepKind::kTrain;
  request.snapshots = !line.has("--no-snapshot");
  constexpr int64_t kUsuallyKept = 3;
  constexpr int64_t kMostSteps = 1'000'000'000'000;
  constexpr int64_t kMostThreads = 4096;
  MW_ASSIGN_OR_RETURN(request.steps, line.integer("--steps", 1, 0, kMostSteps));
  MW_ASSIGN_OR_RETURN(request.saveEvery, line.integer("--save-every", 0, 1, kMostSteps));
  MW_ASSIGN_OR_RETURN(request.keep, line.integer("--keep", request.saveEvery > 0 ? kUsuallyKept : 0,
                                                 1, kMostSteps));
  MW_ASSIGN_OR_RETURN(request.session.backend.threadsPerRank,
                      line.integer("--threads", 0, 1, kMostThreads));
  MW_ASSIGN_OR_RETURN(request.session.backend.timeout, parseTimeout(line));
  request.session.backend.cudaGraphs = !line.has("--no-cuda-graph");
  request.session.backend.tf32 = line.has("--tf32");
  request.session.trace = !request.trace.empty();
  request.session.profile = request.printsProfile || !request.profile.empty();
  request.session.defersInitialValues = !request.load.empty() || request.resumes;
  for (const char* flag : {"--save-every", "--keep", "--no-snapshot", "--resume"}) {
    if (line.has(flag) && request.save.empty()) {
      return invalidInput(flag, " needs a folder; add --save DIR");
    }
  }
  MW_RETURN_IF_ERROR(checkCombination(request));
  return request;
}

}  // namespace meshwright
