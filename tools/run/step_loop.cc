#include "tools/run/step_loop.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <csignal>

#include "absl/strings/str_cat.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

// Ranks run ahead of each other, so they can stop at one step only where they have all agreed to
// meet. A launcher may leave them little time after a signal.
constexpr std::chrono::duration<double> kTurnTime = std::chrono::milliseconds(50);
constexpr int64_t kMostTurnGrowth = 4;

std::atomic<bool> interrupted = false;
std::atomic<bool> askedToSave = false;

void catchSignal(int signal, void (*handler)(int), bool secondKills) {
  struct sigaction action{};
  if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler == SIG_IGN) return;
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART | (secondKills ? SA_RESETHAND : 0);
  sigaction(signal, &action, nullptr);
}

bool isMultiple(int64_t step, int64_t every) { return every > 0 && step % every == 0; }

}  // namespace

StepLoop::StepLoop(const StepRequest& request, Session& session, const StepCompanions& companions)
    : request_(request),
      session_(session),
      companions_(companions),
      savesOnSignal_(companions.writer != nullptr && request.kind == StepKind::kTrain),
      turn_(savesOnSignal_ ? 1 : request.steps) {
  // A launcher's ranks may get one signal from both it and the terminal, and `timeout` sends two.
  const bool secondKills = session.processes().size() == 1;
  const auto interrupt = [](int) { interrupted = true; };
  catchSignal(SIGINT, interrupt, secondKills);
  if (companions.writer != nullptr) companions.writer->giveUpWhen(interrupted);
  for (int signal : {SIGTERM, SIGUSR1}) {
    if (savesOnSignal_) {
      catchSignal(signal, [](int) { askedToSave = true; }, /*secondKills=*/false);
    } else {
      catchSignal(signal, interrupt, secondKills);
    }
  }
}

absl::Status StepLoop::endTurn(int64_t steps, Clock::duration time) {
  constexpr std::string_view kPurpose = "the check for signals";
  CheckpointWriter& writer = *companions_.writer;
  ProcessGroup& processes = session_.processes();
  absl::Status wish;
  if (askedToSave) wish = absl::CancelledError("a signal came");
  if (writer.hasFailed()) wish = absl::DataLossError("a save failed");
  const absl::Status agreed = processes.agree(wish, kPurpose);
  const double fitting = static_cast<double>(steps) * (kTurnTime / (time + Clock::duration(1)));
  turn_ =
      static_cast<int64_t>(std::clamp(fitting, 1.0, static_cast<double>(kMostTurnGrowth * turn_)));
  MW_RETURN_IF_ERROR(
      processes.broadcast(0, std::as_writable_bytes(std::span(&turn_, 1)), kPurpose));
  hasEndedEarly_ = !agreed.ok();
  return absl::IsDataLoss(agreed) ? writer.finish() : absl::OkStatus();
}

absl::Status StepLoop::evaluate(StepLog& log) {
  const auto observe = [](const StepReport&) {
    return interrupted ? absl::CancelledError("interrupted") : absl::OkStatus();
  };
  MW_ASSIGN_OR_RETURN(const auto means, companions_.heldOut->evaluate(session_, observe));
  if (!session_.processes().isFirst()) return absl::OkStatus();
  std::vector<Metric> metrics;
  metrics.reserve(means.size());
  for (const auto& [name, mean] : means) metrics.push_back({name, mean});
  const int64_t step = session_.progress().steps;
  MW_RETURN_IF_ERROR(log.recordEvaluation(step, metrics));
  for (const auto& [name, mean] : means) {
    if (std::isfinite(mean)) continue;
    log.progress().say(absl::StrCat("dist-run: warning: ", name, " after step ", step, " is ",
                                    std::isnan(mean) ? "NaN" : absl::StrCat(mean),
                                    "; if the training loss is finite, check --eval-data\n"));
  }
  return absl::OkStatus();
}

absl::Status StepLoop::evaluateBetweenSteps(StepLog& log) {
  absl::Status status = evaluate(log);
  status.Update(session_.processes().agree(status, "the evaluation"));
  return status;
}

absl::Status StepLoop::carryOn(StepLog& log) {
  const int64_t step = session_.progress().steps;
  const bool isEvaluated = companions_.heldOut != nullptr &&
                           (request_.steps == 0 || isMultiple(step, request_.heldOut.every));
  MW_RETURN_IF_ERROR(log.carryOn(step, isEvaluated));
  return isEvaluated && request_.steps > 0 ? evaluateBetweenSteps(log) : absl::OkStatus();
}

absl::Status StepLoop::runTurns(const Dataset& data, StepLog& log, StepObserver observer) {
  Checker* const checker = companions_.checker;
  for (int64_t left = request_.steps; left > 0;) {
    Progress progress = session_.progress();
    int64_t count = checker ? 1 : std::min(left, turn_);
    for (const int64_t every : {request_.saveEvery, request_.heldOut.every}) {
      if (every > 0) count = std::min(count, every - (progress.steps % every));
    }
    const Clock::time_point start = Clock::now();
    MW_RETURN_IF_ERROR(checker ? checker->step(request_.kind, data, observer)
                               : session_.run(request_.kind, count, data, observer));
    left -= count;
    if (left == 0) break;
    // After steps of --eval the session would start over.
    progress.steps += count;
    progress.dataPosition += count;
    session_.setProgress(progress);
    if (savesOnSignal_) MW_RETURN_IF_ERROR(endTurn(count, Clock::now() - start));
    if (hasEndedEarly_) break;
    if (isMultiple(progress.steps, request_.saveEvery)) {
      MW_RETURN_IF_ERROR(session_.processes().agree(log.secure(), "writing the metrics"));
      MW_RETURN_IF_ERROR(companions_.writer->start(request_.snapshots));
    }
    if (isMultiple(progress.steps, request_.heldOut.every)) {
      MW_RETURN_IF_ERROR(evaluateBetweenSteps(log));
    }
  }
  return absl::OkStatus();
}

// The other processes wait too, since a launcher may kill all as soon as one has failed.
absl::Status StepLoop::awaitCause(LossWatch* watch) {
  ProcessGroup& processes = session_.processes();
  const Clock::time_point start = Clock::now();
  const auto keepsOthersTooLong = [&] {
    const std::optional<Clock::duration> timeout = processes.timeout();
    return !processes.poll().ok() || (timeout && Clock::now() - start > *timeout / 2);
  };
  if (watch != nullptr) {
    watch->finish([&] {
      return interrupted || askedToSave || (processes.size() > 1 && keepsOthersTooLong());
    });
  }
  return processes.agree(absl::OkStatus(), "the end of the steps");
}

absl::Status StepLoop::run(const Dataset& data, StepLog& log, LossWatch* watch) {
  const Progress before = session_.progress();
  const auto observe = [&](const StepReport& report) -> absl::Status {
    if (session_.processes().isFirst()) {
      const bool isEvaluated = report.step == before.steps + request_.steps ||
                               isMultiple(report.step, request_.heldOut.every);
      MW_RETURN_IF_ERROR(log.record(report, companions_.heldOut != nullptr && isEvaluated));
      if (watch != nullptr) watch->observe(report);
    }
    if (!interrupted) return absl::OkStatus();
    return absl::CancelledError(absl::StrCat("interrupted after step ", report.step));
  };
  absl::Status status = runTurns(data, log, observe);
  if (request_.kind == StepKind::kEval && session_.trains()) session_.setProgress(before);
  status.Update(log.pause());
  status.Update(awaitCause(watch));
  return status;
}

}  // namespace meshwright
