// dist-run: runs a compiled program on data.
#include <algorithm>
#include <array>
#include <filesystem>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "runtime/checkpoint/load.h"
#include "runtime/debug/non_finite.h"
#include "runtime/io/safetensors.h"
#include "runtime/io/weight_files.h"
#include "runtime/program/attachments.h"
#include "runtime/program/random.h"
#include "runtime/session/session.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"
#include "tools/run/data_request.h"
#include "tools/run/debug_request.h"
#include "tools/run/earlier_saves.h"
#include "tools/run/step_loop.h"

namespace meshwright {
namespace {

namespace fs = std::filesystem;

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
    Flag{"--timeout", "SECONDS", "How long a rank waits for another (default 1800)."},
    Flag{"--load", "DIR|FILE", "Carry on from a checkpoint, or take weights from files."},
    Flag{"--save", "DIR", "Save a checkpoint after the last step, or on SIGTERM."},
    Flag{"--save-every", "N", "Also save after each step whose number is a multiple of N."},
    Flag{"--keep", "N", "How many checkpoints the folder keeps (default 3 with --save-every)."},
    Flag{"--no-snapshot", "", "Let --save-every write from the state itself, and use no memory."},
    Flag{"--threads", "N", "Threads for each CPU rank (default: an equal share of the cores)."},
    Flag{"--no-cuda-graph", "", "Launch a GPU's kernels one by one, not as a CUDA graph."},
    Flag{"--tf32", "", "Let a GPU round the operands of float32 matmuls to TF32."},
};

constexpr Tool kTool = {
    "dist-run",
    "Usage: dist-run PROGRAM --data FILE [options]\n\n"
    "Runs all the ranks of a program that dist-compile made. Under mpirun, srun or\n"
    "torchrun --no-python it runs one of them.",
    kFlags};

struct Request : StepRequest {
  DataRequest data;
  DebugRequest debug;
  std::string program, load, outputs, metrics, tensorboard, trace, profile, save;
  std::vector<std::string> replay;  // The command that takes the same steps, but for --load.
  bool holdsModel = false;
  bool printsProfile = false;
  int64_t keep = 0;
  SessionOptions session;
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

absl::StatusOr<Request> parseRequest(const CommandLine& line) {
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
  request.session.defersInitialValues = !request.load.empty();
  for (const char* flag : {"--save-every", "--keep", "--no-snapshot"}) {
    if (line.has(flag) && request.save.empty()) {
      return invalidInput(flag, " needs a folder; add --save DIR");
    }
  }
  MW_RETURN_IF_ERROR(checkCombination(request));
  return request;
}

bool isSameFile(const std::string& a, const std::string& b) {
  std::error_code error;
  if (fs::equivalent(a, b, error)) return true;
  const fs::path first = fs::weakly_canonical(fs::absolute(a, error), error);
  return !first.empty() && first == fs::weakly_canonical(fs::absolute(b, error), error);
}

absl::Status checkDestinations(const Request& request) {
  using Named = std::pair<std::string_view, std::string>;
  std::vector<Named> taken = {
      {"the program", request.program}, {"--load", request.load}, {"--save", request.save}};
  for (const std::string& path : request.data.paths) taken.emplace_back("--data", path);
  for (const std::string& path : request.heldOut.paths) taken.emplace_back("--eval-data", path);
  if (!request.tensorboard.empty()) {
    MW_RETURN_IF_ERROR(
        withPrefix(EventFile::checkDestination(request.tensorboard), "--tensorboard: "));
    taken.emplace_back("--tensorboard", request.tensorboard);
  }
  for (const auto& [flag, path] :
       {Named{"--metrics", request.metrics}, Named{"--outputs", request.outputs},
        Named{"--trace", request.trace}, Named{"--profile-json", request.profile}}) {
    if (path.empty()) continue;
    for (const auto& [other, otherPath] : taken) {
      if (!otherPath.empty() && !isStream(path) && isSameFile(path, otherPath)) {
        return invalidInput(flag, " and ", other, " are both '", path, "'; name another file");
      }
    }
    MW_RETURN_IF_ERROR(withPrefix(checkWritable(path), absl::StrCat(flag, ": ")));
    taken.emplace_back(flag, path);
  }
  return request.save.empty() ? absl::OkStatus() : checkCheckpointDestination(request.save);
}

absl::Status checkSourcesCanBeShared(const Request& request, std::string_view reader) {
  std::vector<std::string> paths = request.data.paths;
  paths.insert(paths.end(), request.heldOut.paths.begin(), request.heldOut.paths.end());
  paths.push_back(request.load);
  for (const std::string& path : paths) {
    if (std::error_code error; fs::is_other(path, error)) {
      return invalidInput("'", path, "' is a pipe or a device, and ", reader,
                          " must read it; copy it to a file");
    }
  }
  return absl::OkStatus();
}

std::vector<std::vector<std::string>> parameterNames(const program::Program& program) {
  std::vector<std::vector<std::string>> parameters;
  for (const program::Tensor& tensor : program.tensors()) {
    if (tensor.role() != program::Tensor::PARAMETER) continue;
    parameters.emplace_back(tensor.aliases().begin(), tensor.aliases().end())
        .push_back(tensor.name());
  }
  return parameters;
}

absl::Status loadState(const Request& request, Session& session) {
  const std::string& path = request.load;
  if (namesCheckpoint(path)) {
    // What is saved again must be whole.
    return loadCheckpoint(path, session, request.save.empty() ? request.kind : StepKind::kTrain);
  }
  if (fs::path(path).filename().string().starts_with("meshwright-save")) {
    return invalidInput("'", path, "' is one file of a checkpoint; give --load its folder");
  }
  MW_ASSIGN_OR_RETURN(TensorSet weights, readWeightFiles(path));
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

absl::Status reportProfile(const Request& request, Session& session) {
  MW_ASSIGN_OR_RETURN(const std::vector<ClassProfile> classes, session.readProfile());
  if (!session.processes().isFirst()) return absl::OkStatus();
  if (request.printsProfile) {
    std::fputs(formatProfile(classes).c_str(), stdout);
    std::fflush(stdout);
  }
  if (request.profile.empty()) return absl::OkStatus();
  MW_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::create(request.profile));
  MW_RETURN_IF_ERROR(file.write(formatProfileAsJson(classes)));
  return file.commit();
}

absl::Status writeResults(const Request& request, Session& session) {
  if (!request.outputs.empty()) {
    MW_ASSIGN_OR_RETURN(const TensorSet outputs, session.readOutputs());
    if (session.processes().isFirst())
      MW_RETURN_IF_ERROR(writeSafetensors(request.outputs, outputs));
  }
  if (!request.trace.empty()) MW_RETURN_IF_ERROR(session.writeTrace(request.trace));
  return request.session.profile ? reportProfile(request, session) : absl::OkStatus();
}

bool savesWhereItLoads(const Request& request) {
  return !request.save.empty() && !request.load.empty() && namesCheckpoint(request.load) &&
         isSameFile(checkpointFolder(request.load), request.save);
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

ReplayPlan planReplay(const Request& request, const Session& session) {
  ReplayPlan plan{.command = request.replay,
                  .program = request.program,
                  .load = request.load,
                  .save = request.save,
                  .saveEvery = request.saveEvery,
                  .savesOverStart = savesWhereItLoads(request),
                  .stepsBefore = session.progress().steps};
  if (!request.holdsModel) {
    plan.obstacle = "the cause is named only for a program that holds its model";
  } else if (isStream(request.program) || !checkSourcesCanBeShared(request, "").ok()) {
    plan.obstacle = "the cause is named only if the program and the data are files, not pipes";
  }
  return plan;
}

absl::Status save(const Request& request, Session& session, CheckpointWriter& writer,
                  bool hasEndedEarly) {
  MW_RETURN_IF_ERROR(writer.save());
  if (hasEndedEarly && session.processes().isFirst()) {
    absl::FPrintF(stderr, "dist-run: note: a signal ended the run; step %d is saved in '%s'\n",
                  session.progress().steps, request.save);
  }
  return absl::OkStatus();
}

absl::Status runAndWrite(const Request& request, Session& session, const Dataset& data,
                         const StepCompanions& companions) {
  const bool isFirst = session.processes().isFirst();
  StepLoop loop(request, session, companions);
  MW_RETURN_IF_ERROR(
      session.processes().agree(absl::OkStatus(), "loading the program and the data"));
  StepLog log({.metrics = isFirst ? request.metrics : "",
               .tensorboard = isFirst ? request.tensorboard : "",
               .lastStep = session.progress().steps + request.steps,
               .work = StepWork::of(session.program())});
  LossWatch watch(planReplay(request, session), log.progress());
  absl::Status status = loop.run(data, log, request.debug.watchesLoss ? &watch : nullptr);
  const bool hasRun = status.ok();
  // The checkpoint is the hardest of the results to make again, so it comes first. An evaluation
  // overwrites the outputs, so it comes last.
  if (status.ok() && companions.writer != nullptr) {
    status = save(request, session, *companions.writer, loop.hasEndedEarly());
  }
  if (status.ok()) status = writeResults(request, session);
  if (status.ok() && companions.heldOut != nullptr && !loop.hasEndedEarly()) {
    status = loop.evaluate(log);
  }
  status.Update(log.finish(hasRun));
  if (status.ok() && companions.checker != nullptr && isFirst) {
    absl::FPrintF(stderr, "dist-run: %s\n", companions.checker->summary());
  }
  return status;
}

absl::Status runSteps(const Request& request, Session& session, const Dataset& data,
                      const VariantSource& variants) {
  std::optional<HeldOut> heldOut;
  if (!request.heldOut.paths.empty()) {
    MW_ASSIGN_OR_RETURN(heldOut, HeldOut::bind(request.heldOut, session));
  }
  std::optional<Checker> checker;
  if (request.debug.checks) {
    MW_RETURN_IF_ERROR(checker.emplace(session, variants, request.debug.slack).prepare());
  }
  std::optional<CheckpointWriter> writer;
  if (!request.save.empty()) writer.emplace(request.save, session, request.keep);
  if (writer && session.processes().isFirst()) {
    const int64_t steps = request.kind == StepKind::kTrain ? request.steps : 0;
    writer->spare(spareOtherRuns({.folder = request.save,
                                  .resumed = savesWhereItLoads(request) ? request.load : "",
                                  .keep = request.keep,
                                  .lastStep = session.progress().steps + steps},
                                 session.program()));
  }
  return runAndWrite(request, session, data,
                     {.writer = writer ? &*writer : nullptr,
                      .heldOut = heldOut ? &*heldOut : nullptr,
                      .checker = checker ? &*checker : nullptr});
}

absl::Status useSession(const Request& request, Session& session) {
  ProcessGroup& processes = session.processes();
  const bool trains = session.trains() && request.kind == StepKind::kTrain && request.steps > 0;
  DataRequest source = request.data;
  if (trains && !request.load.empty() && namesCheckpoint(request.load)) {
    const std::optional<DataOrder> order =
        readManifest(request.load).value_or(Manifest()).dataOrder;
    if (order) source.inheritSeed(*order, processes.isFirst());
  }
  Dataset data;
  if (request.steps > 0) {
    MW_ASSIGN_OR_RETURN(data, source.bind(session.program(), processes.isFirst()));
  }
  if (savesOnlyToLoseState(request, session)) {
    return invalidInput("the program has no optimizer, so saving over '", request.save,
                        "' would only drop its optimizer state; leave --save out");
  }
  if (!request.load.empty()) {
    MW_RETURN_IF_ERROR(loadState(request, session));
    MW_RETURN_IF_ERROR(session.setInitialValues());
  }
  if (trains) {
    Progress progress = session.progress();
    source.carryOn(progress, data, processes.isFirst());
    session.setProgress(progress);
  }
  const int64_t position = session.progress().dataPosition;
  if (request.kind == StepKind::kEval && position > 0 && request.steps > 0 && processes.isFirst()) {
    absl::FPrintF(stderr,
                  "dist-run: note: the data is taken up after the checkpoint's %d batches; to "
                  "evaluate a file from its start, give --steps 0 --eval-data FILE\n",
                  position);
  }
  if (!session.trains() && request.kind == StepKind::kTrain && request.steps > 1 &&
      processes.isFirst()) {
    absl::FPrintF(stderr, "dist-run: note: the plan had no optimizer, so nothing is trained\n");
  }

  const VariantSource variants =
      variantsOf(request.program, source, trains ? session.progress().dataOrder : std::nullopt,
                 request.session.backend);
  if (request.debug.nanStep > 0) {
    MW_ASSIGN_OR_RETURN(
        const std::string cause,
        explainNonFiniteLoss(session, variants, request.kind, data, request.debug.nanStep));
    std::fputs(cause.c_str(), stdout);
    std::fflush(stdout);
  } else {
    MW_RETURN_IF_ERROR(runSteps(request, session, data, variants));
  }
  return processes.agree(absl::OkStatus(), "writing the results");
}

absl::Status runProcess(Request request, ProgramFile file, const Membership& membership) {
  ProcessGroup& processes = *membership.processes;
  if (processes.size() > 1) {
    MW_RETURN_IF_ERROR(checkSourcesCanBeShared(request, "the process of each rank"));
  } else if (request.debug.checks || request.debug.nanStep > 0) {
    MW_RETURN_IF_ERROR(checkSourcesCanBeShared(request, "a second program"));
  }
  MW_RETURN_IF_ERROR(
      processes.agree(processes.isFirst() ? checkDestinations(request) : absl::OkStatus(),
                      "checking the destinations"));
  request.session.backend.membership = membership;
  const auto created = Session::create(std::move(file), request.session);
  MW_RETURN_IF_ERROR(withPrefix(created.status(), absl::StrCat("'", request.program, "': ")));
  Session& session = **created;
  absl::Status status = useSession(request, session);
  // The end of a session that has not failed may wait for the other ranks.
  if (!status.ok()) session.abort(processes.inThisRank(status));
  return status;
}

absl::Status run(const CommandLine& line) {
  MW_ASSIGN_OR_RETURN(Request request, parseRequest(line));
  MW_ASSIGN_OR_RETURN(ProgramFile file, readProgramFile(request.program));
  MW_RETURN_IF_ERROR(request.debug.checkProgram(request.program, file));
  request.holdsModel = hasAttachment(file, kModelAttachment);
  return launchRanks(file.program, request.session.backend.timeout,
                     [&](const Membership& membership) {
                       return runProcess(request, std::move(file), membership);
                     });
}

}  // namespace
}  // namespace meshwright

int main(int argc, char** argv) {
  return meshwright::runTool(meshwright::kTool, argc, argv, meshwright::run);
}
