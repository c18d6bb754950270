// Loading a program and running its steps. Setting its state is in session_state.cc, and reading
// tensors in session_tensors.cc.
#include "runtime/session/session.h"

#include <pthread.h>

#include <algorithm>
#include <new>

#include "runtime/program/instruction.h"
#include "runtime/session/step_relay.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"
#include "runtime/validation/validate.h"

namespace meshwright {
namespace {

constexpr std::string_view kSteps = "its steps";

}  // namespace

absl::StatusOr<std::unique_ptr<Session>> Session::create(ProgramFile file,
                                                         const SessionOptions& options) {
  MW_RETURN_IF_ERROR(validateProgram(file.program));
  std::unique_ptr<Session> session(new Session(std::move(file.program)));
  MW_RETURN_IF_ERROR(session->load(options));
  session->stored_ = std::move(file.weights);
  session->storedChecksums_ = std::move(file.checksums);
  session->findState();
  if (!options.defersInitialValues) MW_RETURN_IF_ERROR(session->setInitialValues());
  return session;
}

// Leaving NCCL waits for the other ranks, so the local ones must all do it at once.
Session::~Session() {
  if (!rankThreads_) return;
  rankThreads_->onEveryThread([&](int local) {
    executors_[local].reset();
    communicators_[local].reset();
  });
}

absl::Status Session::load(const SessionOptions& options) {
  writtenByEval_.resize(program_.tensors_size());
  for (const program::RankClass& rankClass : program_.rank_classes()) {
    for (const program::RankClass::Placement& placement : rankClass.placements()) {
      if (placement.written_by_eval()) writtenByEval_[placement.tensor()] = true;
    }
  }
  processes_ = options.backend.membership.processes;
  MW_ASSIGN_OR_RETURN(backend_, options.createBackend(program_, options.backend));
  if (transport().worldSize() != program_.world_size()) {
    return invalidInput("the program has ", program_.world_size(), " ranks, and ",
                        transport().worldSize(), " were launched; make the two agree");
  }
  localRanks_ = transport().localRanks();
  const int count = static_cast<int>(localRanks_.size());
  MW_ASSIGN_OR_RETURN(rankThreads_, ThreadPool::create(count, backend_.spin));
  if (processes_->size() == 1) {
    board_ = std::make_unique<StepBoard>(program_, transport(), backend_.spin);
  }
  shares_ = std::vector<Share>(count);
  communicators_.resize(count);
  executors_.resize(count);
  return onEveryThread("loading the program", [&](int local) -> absl::Status {
    const int rank = localRanks_[local];
    // For top and debuggers. The first thread is the caller's.
    if (local > 0) pthread_setname_np(pthread_self(), absl::StrCat("rank ", rank).c_str());
    Device& device = *backend_.devices[local];
    MW_ASSIGN_OR_RETURN(communicators_[local], transport().connect(rank, device));
    const RankContext context{program_, classOf(program_, rank), rank,
                              device,   *communicators_[local],  transport().activityOf(rank)};
    MW_ASSIGN_OR_RETURN(executors_[local],
                        Executor::create(context, {options.trace, options.profile}));
    return absl::OkStatus();
  });
}

absl::Status Session::onEveryThread(std::string_view operation,
                                    absl::FunctionRef<absl::Status(int)> work) {
  MW_RETURN_IF_ERROR(failure_.status());
  const bool hasSeveral = shares_.size() > 1;
  const auto listLate = [&](Sighting& seen) {
    for (size_t local = 0; local < shares_.size(); ++local) {
      if (!shares_[local].isDone) seen.awaited.push_back(localRanks_[local]);
    }
  };
  rankThreads_->onEveryThread([&](int local) {
    const int rank = localRanks_[local];
    Activity& activity = transport().activityOf(rank);
    try {
      const Activity::Scope working(activity, operation);
      if (const absl::Status status = work(local); !status.ok()) fail(rank, operation, status);
    } catch (const std::bad_alloc&) {
      abort(absl::ResourceExhaustedError(absl::StrCat("rank ", rank, " ran out of memory in ",
                                                      operation,
                                                      "; raise the limit, or use fewer ranks")));
    }
    shares_[local].isDone = true;
    if (hasSeveral) shares_[local].waiting.emplace(activity, operation, listLate);
  });
  for (Share& share : shares_) share.waiting.reset();
  for (Share& share : shares_) share.isDone = false;
  // A rank that has been given up for stalled may have come back.
  if (hasSeveral) failure_.record(transport().poll());
  return failure_.status();
}

void Session::fail(int rank, std::string_view operation, const absl::Status& status) {
  // Once the run has failed, what a rank meets is only a consequence.
  if (const absl::Status first = transport().poll(); !first.ok()) return abort(first);
  if (operation == kSteps || program_.world_size() == 1)
    return abort(processes_->inThisRank(status));
  abort(withPrefix(status, absl::StrCat("rank ", rank, " failed in ", operation, ": ")));
}

absl::Status Session::onEveryRank(absl::FunctionRef<absl::Status(Executor&)> work,
                                  std::string_view operation) {
  return onEveryThread(operation, [&](int local) { return work(*executors_[local]); });
}

void Session::abort(const absl::Status& reason) {
  failure_.record(reason.ok() ? absl::CancelledError("the run was stopped") : reason);
  transport().abort(failure_.status());
  processes_->abort(failure_.status());
}

bool Session::isWritten(int tensor, StepKind kind) const {
  return kind == StepKind::kTrain || !trains() || writtenByEval_[tensor];
}

absl::Status Session::run(StepKind kind, int64_t steps, const Dataset& data,
                          StepObserver observer) {
  MW_RETURN_IF_ERROR(checkStateIsWhole());
  if (kind == StepKind::kEval && !program_.rank_classes(0).has_eval()) {
    return invalidInput("the program can only train; compile it with no optimizer to evaluate");
  }
  const auto [least, most] = std::minmax(progress_.steps, progress_.dataPosition);
  if (steps < 0 || least < 0 || steps >= INT64_MAX - 1 - most) {
    return invalidInput("cannot run ", steps, " steps after step ", progress_.steps);
  }
  reportedMetrics_.clear();
  for (const std::unique_ptr<Executor>& executor : executors_) {
    for (int tensor : executor->metricTensors()) {
      if (isWritten(tensor, kind)) reportedMetrics_.push_back(tensor);
    }
  }
  std::ranges::sort(reportedMetrics_);
  if (board_) board_->begin(progress_.steps + 1, reportedMetrics_);
  MW_RETURN_IF_ERROR(onEveryRank(
      [&](Executor& executor) { return runRank(executor, kind, steps, data, observer); }, kSteps));

  if (steps > 0) lastStep_ = kind;
  if (kind == StepKind::kTrain || !trains()) {
    progress_.steps += steps;
    progress_.dataPosition += steps;
  }
  return absl::OkStatus();
}

absl::Status Session::runRank(Executor& executor, StepKind kind, int64_t steps, const Dataset& data,
                              StepObserver observer) {
  const auto inStep = [&](int64_t index, const absl::Status& status) {
    if (status.ok()) return status;
    return withPrefix(status, absl::StrCat("step ", progress_.steps + index + 1, " failed on rank ",
                                           executor.rank(), ": "));
  };
  StepCursor& cursor = executor.cursor();
  const Activity::Scope stepping(executor.activity(), kSteps, cursor);
  int64_t queued = 0;
  for (int64_t index = 0; index < steps; ++index) {
    for (; queued < steps && queued - index < executor.stepsInFlight(); ++queued) {
      cursor.setStep(progress_.steps + queued + 1);
      MW_RETURN_IF_ERROR(
          inStep(queued, executor.enqueueStep(kind, data, progress_.dataPosition + queued)));
    }
    cursor.setStep(progress_.steps + index + 1);
    const absl::StatusOr<Executor::Outcome> outcome = executor.finishStep();
    if (!outcome.ok()) return inStep(index, outcome.status());
    MW_RETURN_IF_ERROR(report(executor, progress_.steps + index + 1,
                              inStep(index, outcome->indexError), outcome->metrics, observer));
  }
  return absl::OkStatus();
}

absl::Status Session::report(const Executor& executor, int64_t step, const absl::Status& failure,
                             std::span<const double> metrics, StepObserver observer) {
  if (!board_) {
    std::vector<OwnedMetric> owned;
    for (size_t index = 0; int tensor : executor.metricTensors()) {
      const double value = metrics[index++];
      if (std::ranges::binary_search(reportedMetrics_, tensor)) owned.push_back({tensor, value});
    }
    return relayStep(*processes_, program_, step, failure, owned, observer);
  }
  if (failure.ok())
    return board_->post(executor.rank(), step, executor.metricTensors(), metrics, observer);
  // The steps before it were sound, and are reported however far behind the other ranks are.
  MW_RETURN_IF_ERROR(board_->awaitReportsBefore(executor.rank(), step));
  return failure;
}

absl::Status Session::writeTrace(const std::string& path) const {
  std::vector<RankTrace> ranks;
  ranks.reserve(executors_.size());
  for (const auto& executor : executors_)
    ranks.push_back({executor->rank(), executor->traceEvents()});
  return writeTraceFile(path, program_, ranks, *processes_);
}

absl::StatusOr<std::vector<ClassProfile>> Session::readProfile() {
  // Ranks share caches and memory in a step, so they do while they measure.
  MW_RETURN_IF_ERROR(processes_->agree(absl::OkStatus(), "measuring the machine's limits"));
  std::vector<RankProfile> ranks(executors_.size());
  MW_RETURN_IF_ERROR(onEveryThread("measuring the machine's limits", [&](int local) {
    RankProfile& own = ranks[local] = {localRanks_[local], executors_[local]->stepTimes()};
    if (backend_.createSpareDevice) {
      own.limits = measureLimits([&] { return backend_.createSpareDevice(local); }, program_,
                                 classOf(program_, own.rank));
    }
    return absl::OkStatus();
  }));
  return collectProfile(program_, ranks, *processes_);
}

}  // namespace meshwright
