#include "tools/run/job.h"

#include <cstdio>

#include "absl/strings/str_format.h"
#include "runtime/checkpoint/load.h"
#include "runtime/debug/non_finite.h"
#include "runtime/program/attachments.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"
#include "tools/run/earlier_saves.h"
#include "tools/run/paths.h"
#include "tools/run/results.h"
#include "tools/run/same_inputs.h"
#include "tools/run/start_state.h"

namespace meshwright {
namespace {

// One process's part.
class Job {
 public:
  Job(Request request, Session& session, bool holdsModel)
      : request_(std::move(request)),
        session_(session),
        processes_(session.processes()),
        holdsModel_(holdsModel) {}

  absl::Status run();

 private:
  bool trains() const {
    return session_.trains() && request_.kind == StepKind::kTrain && request_.steps > 0;
  }
  // Whether an earlier run has taken the job's last step, and written what comes of it.
  bool isOver() const { return hasResumed_ && request_.steps == 0; }
  void note(std::string_view text) const {
    if (processes_.isFirst()) absl::FPrintF(stderr, "dist-run: note: %s\n", text);
  }

  absl::Status loadDataAndState();
  absl::Status prepareToSave(std::optional<CheckpointWriter>& writer);
  absl::Status prepareAndTakeSteps(const VariantSource& variants);
  absl::Status takeSteps(const StepCompanions& companions);
  absl::Status saveAndWrite(StepLoop& loop, StepLog& log, CheckpointWriter* writer);
  ReplayPlan planReplay() const;

  Request request_;
  Session& session_;
  ProcessGroup& processes_;
  const bool holdsModel_;
  bool hasResumed_ = false;
  int64_t firstStep_ = 0;  // Of the whole job, with its restarts.
  FolderMark saveFolderAtStart_;
  Dataset data_;
};

absl::Status Job::loadDataAndState() {
  const Activity::Scope loading(processes_.activity(), "loading the data and the state");
  if (request_.resumes) {
    MW_ASSIGN_OR_RETURN(const std::optional<int64_t> first, resume(request_, session_));
    hasResumed_ = first.has_value();
    firstStep_ = first.value_or(0);
  }
  if (!request_.save.empty() && processes_.isFirst())
    saveFolderAtStart_ = FolderMark::of(request_.save);
  if (trains() && !request_.load.empty() && namesCheckpoint(request_.load)) {
    const std::optional<DataOrder> order =
        readManifest(request_.load).value_or(Manifest()).dataOrder;
    if (order) request_.data.inheritSeed(*order, processes_.isFirst());
  }
  // The ranks may have read different manifests for --load.
  const Fact steps{"the steps that are left", absl::StrCat(request_.steps)};
  if (hasResumed_) MW_RETURN_IF_ERROR(checkAgreement(processes_, {&steps, 1}));
  if (request_.steps > 0) {
    MW_ASSIGN_OR_RETURN(data_, request_.data.bind(session_.program(), &processes_));
  }
  MW_RETURN_IF_ERROR(checkSaveLosesNothing(request_, session_));
  if (!request_.load.empty() && !hasResumed_) {
    MW_RETURN_IF_ERROR(loadState(request_, session_));
    firstStep_ = savesWhereItLoads(request_)
                     ? readManifest(request_.load).value_or(Manifest()).firstStep
                     : session_.progress().steps;
  }
  if (request_.session.defersInitialValues) MW_RETURN_IF_ERROR(session_.setInitialValues());
  if (trains()) {
    Progress progress = session_.progress();
    request_.data.carryOn(progress, data_, processes_.isFirst());
    session_.setProgress(progress);
  }
  return absl::OkStatus();
}

ReplayPlan Job::planReplay() const {
  ReplayPlan plan{.command = request_.replay,
                  .program = request_.program,
                  .load = request_.load,
                  .save = request_.save,
                  .saveEvery = request_.saveEvery,
                  .savesOverStart = savesWhereItLoads(request_),
                  .stepsBefore = session_.progress().steps};
  if (!holdsModel_) {
    plan.obstacle = "the cause is named only for a program that holds its model";
  } else if (isStream(request_.program) || !checkSourcesCanBeShared(request_, "").ok()) {
    plan.obstacle = "the cause is named only if the program and the data are files, not pipes";
  }
  return plan;
}

absl::Status Job::saveAndWrite(StepLoop& loop, StepLog& log, CheckpointWriter* writer) {
  // The checkpoint is the hardest of the results to make again, so it comes first. But a restart
  // takes it as the sign that no step is left, and without one it cannot make the outputs.
  const absl::Status outputs =
      request_.resumes ? writeOutputs(request_, session_) : absl::OkStatus();
  if (writer != nullptr) {
    MW_RETURN_IF_ERROR(log.secure());
    MW_RETURN_IF_ERROR(writer->save());
    if (loop.hasEndedEarly()) {
      note(absl::StrCat("a signal ended the run; step ", session_.progress().steps,
                        " is saved in '", request_.save, "'"));
    }
  }
  MW_RETURN_IF_ERROR(request_.resumes ? outputs : writeOutputs(request_, session_));
  return writeTimings(request_, session_);
}

absl::Status Job::takeSteps(const StepCompanions& companions) {
  const bool isFirst = processes_.isFirst();
  const int64_t start = session_.progress().steps;
  MW_RETURN_IF_ERROR(processes_.agree(absl::OkStatus(), "loading the program and the data"));
  StepLoop loop(request_, session_, companions);
  const Activity::Scope running(processes_.activity(), "the work between its steps");
  StepLog log({.metrics = isFirst ? request_.metrics : "",
               .tensorboard = isFirst ? request_.tensorboard : "",
               .lastStep = start + request_.steps,
               .work = StepWork::of(session_.program())});
  if (request_.resumes) {
    MW_RETURN_IF_ERROR(hasResumed_ ? loop.carryOn(log) : log.carryOn(/*step=*/-1, false));
  }
  LossWatch watch(planReplay(), log.progress());
  absl::Status status = loop.run(data_, log, request_.debug.watchesLoss ? &watch : nullptr);
  const bool hasRun = status.ok();
  if (status.ok() && !isOver()) status = saveAndWrite(loop, log, companions.writer);
  // An evaluation overwrites the outputs, so it comes last.
  if (status.ok() && companions.heldOut != nullptr && !loop.hasEndedEarly()) {
    status = loop.evaluate(log);
  }
  status.Update(log.finish(hasRun));
  if (status.ok() && companions.checker != nullptr && isFirst) {
    absl::FPrintF(stderr, "dist-run: %s\n", companions.checker->summary());
  }
  return status;
}

// This comes after every check, since a restart that fails must not have put an end to the old job.
absl::Status Job::prepareToSave(std::optional<CheckpointWriter>& writer) {
  MW_RETURN_IF_ERROR(processes_.agree(absl::OkStatus(), "loading the program and the data"));
  absl::StatusOr<FolderMark> seen = saveFolderAtStart_;
  if (request_.resumes && processes_.isFirst()) seen = takeOverFolder(request_.save);
  MW_RETURN_IF_ERROR(processes_.agree(seen.status(), "checking the destinations"));
  const int64_t steps = request_.kind == StepKind::kTrain ? request_.steps : 0;
  const SaveRequest save{.folder = request_.save,
                         .resumed = savesWhereItLoads(request_) ? request_.load : "",
                         .seen = *seen,
                         .keep = request_.keep,
                         .lastStep = session_.progress().steps + steps};
  const std::shared_ptr<RunInFolder> run = processes_.isFirst()
                                               ? spareOtherRuns(save, session_.program())
                                               : std::make_shared<RunInFolder>();
  run->firstStep = firstStep_;
  writer.emplace(request_.save, session_, request_.keep, run);
  if (processes_.isFirst()) warnOfFullDisk(request_.save, writer->checkpointBytes());
  return absl::OkStatus();
}

absl::Status Job::prepareAndTakeSteps(const VariantSource& variants) {
  std::optional<HeldOut> heldOut;
  if (!request_.heldOut.paths.empty()) {
    MW_ASSIGN_OR_RETURN(heldOut, HeldOut::bind(request_.heldOut, session_));
  }
  std::optional<Checker> checker;
  if (request_.debug.checks && !isOver()) {
    MW_RETURN_IF_ERROR(checker.emplace(session_, variants, request_.debug.slack).prepare());
  }
  std::optional<CheckpointWriter> writer;
  if (!request_.save.empty() && !isOver()) MW_RETURN_IF_ERROR(prepareToSave(writer));
  return takeSteps({.writer = writer ? &*writer : nullptr,
                    .heldOut = heldOut ? &*heldOut : nullptr,
                    .checker = checker ? &*checker : nullptr});
}

absl::Status Job::run() {
  MW_RETURN_IF_ERROR(loadDataAndState());
  const int64_t position = session_.progress().dataPosition;
  if (request_.kind == StepKind::kEval && position > 0 && request_.steps > 0) {
    note(absl::StrCat("the data is taken up after the checkpoint's ", position,
                      " batches; to evaluate a file from its start, give --steps 0 --eval-data "
                      "FILE"));
  }
  if (!session_.trains() && request_.kind == StepKind::kTrain && request_.steps > 1) {
    note("the plan had no optimizer, so nothing is trained");
  }

  const VariantSource variants =
      variantsOf(request_.program, request_.data,
                 trains() ? session_.progress().dataOrder : std::nullopt, request_.session.backend);
  if (request_.debug.nanStep > 0) {
    MW_ASSIGN_OR_RETURN(
        const std::string cause,
        explainNonFiniteLoss(session_, variants, request_.kind, data_, request_.debug.nanStep));
    std::fputs(cause.c_str(), stdout);
    std::fflush(stdout);
  } else {
    MW_RETURN_IF_ERROR(prepareAndTakeSteps(variants));
  }
  return processes_.agree(absl::OkStatus(), "writing the results");
}

absl::Status runProcess(Request request, ProgramFile file, const Membership& membership) {
  ProcessGroup& processes = *membership.processes;
  if (processes.size() > 1) {
    MW_RETURN_IF_ERROR(checkSourcesCanBeShared(request, "the process of each rank"));
    MW_RETURN_IF_ERROR(checkAgreement(processes, factsOf(request, file)));
  } else if (request.debug.checks || request.debug.nanStep > 0) {
    MW_RETURN_IF_ERROR(checkSourcesCanBeShared(request, "a second program"));
  }
  MW_RETURN_IF_ERROR(
      processes.agree(processes.isFirst() ? checkDestinations(request) : absl::OkStatus(),
                      "checking the destinations"));
  request.session.backend.membership = membership;
  const bool holdsModel = hasAttachment(file, kModelAttachment);
  const auto created = Session::create(std::move(file), request.session);
  MW_RETURN_IF_ERROR(withPrefix(created.status(), absl::StrCat("'", request.program, "': ")));
  Session& session = **created;
  absl::Status status = Job(std::move(request), session, holdsModel).run();
  // The end of a session that has not failed may wait for the other ranks.
  if (!status.ok()) session.abort(processes.inThisRank(status));
  return status;
}

}  // namespace

absl::Status runJob(const Request& request) {
  ProgramFile file;
  const auto read = [&]() -> absl::StatusOr<const program::Program*> {
    MW_ASSIGN_OR_RETURN(file, readProgramFile(request.program));
    MW_RETURN_IF_ERROR(request.debug.checkProgram(request.program, file));
    return &file.program;
  };
  return launchRanks(read, request.session.backend.timeout, [&](const Membership& membership) {
    return runProcess(request, std::move(file), membership);
  });
}

}  // namespace meshwright
