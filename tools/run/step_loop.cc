#include "tools/run/step_loop.h"

#include <algorithm>
#include <atomic>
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

}  // namespace

StepLoop::StepLoop(const StepRequest& request, Session& session, CheckpointWriter* writer)
    : request_(request),
      session_(session),
      writer_(writer),
      savesOnSignal_(writer != nullptr && request.kind == StepKind::kTrain),
      turn_(savesOnSignal_ ? 1 : request.steps) {
  // A launcher's ranks may get one signal from both it and the terminal, and `timeout` sends two.
  const bool secondKills = session.processes().size() == 1;
  const auto interrupt = [](int) { interrupted = true; };
  catchSignal(SIGINT, interrupt, secondKills);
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
  ProcessGroup& processes = session_.processes();
  absl::Status wish;
  if (askedToSave) wish = absl::CancelledError("a signal came");
  if (writer_->hasFailed()) wish = absl::DataLossError("a save failed");
  const absl::Status agreed = processes.agree(wish, kPurpose);
  const double fitting = static_cast<double>(steps) * (kTurnTime / (time + Clock::duration(1)));
  turn_ =
      static_cast<int64_t>(std::clamp(fitting, 1.0, static_cast<double>(kMostTurnGrowth * turn_)));
  MW_RETURN_IF_ERROR(
      processes.broadcast(0, std::as_writable_bytes(std::span(&turn_, 1)), kPurpose));
  hasEndedEarly_ = !agreed.ok();
  return absl::IsDataLoss(agreed) ? writer_->finish() : absl::OkStatus();
}

absl::Status StepLoop::run(const Dataset& data, StepLog& log) {
  const auto observe = [&](const StepReport& report) -> absl::Status {
    if (session_.processes().isFirst()) MW_RETURN_IF_ERROR(log.record(report));
    if (!interrupted) return absl::OkStatus();
    return absl::CancelledError(absl::StrCat("interrupted after step ", report.step));
  };
  const int64_t every = request_.saveEvery;
  for (int64_t left = request_.steps; left > 0;) {
    int64_t count = std::min(left, turn_);
    if (every > 0) count = std::min(count, every - (session_.progress().steps % every));
    const Clock::time_point start = Clock::now();
    MW_RETURN_IF_ERROR(session_.run(request_.kind, count, data, observe));
    left -= count;
    if (left == 0) break;
    MW_RETURN_IF_ERROR(endTurn(count, Clock::now() - start));
    if (hasEndedEarly_) break;
    if (every > 0 && session_.progress().steps % every == 0) {
      MW_RETURN_IF_ERROR(writer_->start(request_.snapshots));
    }
  }
  return absl::OkStatus();
}

}  // namespace meshwright
