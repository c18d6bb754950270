#include "tools/run/loss_watch.h"

#include <algorithm>
#include <cmath>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

using namespace std::chrono_literals;

// Up to this, the run's start is preferred to a checkpoint, which may not be whole yet.
constexpr auto kShortReplay = 10s;
// Beyond this, the user decides.
constexpr auto kLongestReplay = 5min;

std::string forShell(std::span<const std::string> command) {
  return absl::StrJoin(command, " ", [](std::string* text, const std::string& word) {
    const bool isPlain = std::ranges::all_of(
        word, [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("+,-./:=@_", c); });
    *text += isPlain ? word : "'" + absl::StrReplaceAll(word, {{"'", R"('\'')"}}) + "'";
  });
}

absl::StatusOr<std::string> answerOf(ChildProcess& search) {
  MW_RETURN_IF_ERROR(search.finish());
  return readFile(search.outputPath());
}

std::filesystem::file_time_type writtenAt(const std::string& path) {
  std::error_code error;
  return std::filesystem::last_write_time(path, error);
}

}  // namespace

LossWatch::LossWatch(ReplayPlan plan, ProgressLine& line)
    : plan_(std::move(plan)),
      line_(line),
      start_(Clock::now()),
      compiledAt_(writtenAt(plan_.program)) {}

void LossWatch::observe(const StepReport& report) {
  if (hasSeenOne_) {
    if (search_ && search_->hasEnded()) end(answerOf(*search_));
    return;
  }
  for (const Metric& metric : report.metrics) {
    if (!std::isfinite(metric.value) && metric.name == "loss") begin(report, metric.value);
  }
}

void LossWatch::begin(const StepReport& report, double loss) {
  hasSeenOne_ = true;
  const std::string warning =
      absl::StrFormat("dist-run: warning: the loss of step %d is %s", report.step,
                      std::isnan(loss) ? "NaN"
                      : loss > 0       ? "inf"
                                       : "-inf");
  if (!plan_.obstacle.empty()) return line_.say(absl::StrCat(warning, "; ", plan_.obstacle, "\n"));
  if (writtenAt(plan_.program) != compiledAt_) {
    return line_.say(
        absl::StrCat(warning, "; '", plan_.program,
                     "' has changed since the run began, so the cause is not looked for\n"));
  }

  const auto pace = (report.end - start_) / (report.step - plan_.stepsBefore);
  int64_t from = plan_.stepsBefore;
  std::string load = plan_.load;
  // The step before is looked into as well.
  const int64_t saved =
      plan_.saveEvery > 0 ? (report.step - 2) / plan_.saveEvery * plan_.saveEvery : 0;
  if (saved > from && (plan_.savesOverStart || report.end - start_ > kShortReplay)) {
    from = saved;
    load = plan_.save;
  }
  command_ = plan_.command;
  if (!load.empty()) command_.insert(command_.end(), {"--load", load});
  command_.insert(command_.end(), {"--find-nan", absl::StrCat(report.step)});
  if (pace * (report.step - from) > kLongestReplay) {
    return line_.say(absl::StrCat(warning, "; this goes through the steps from ", from + 1,
                                  " again, and names the cause:\n  ", forShell(command_), "\n"));
  }
  line_.say(warning + "; looking for the cause\n");
  absl::StatusOr<std::unique_ptr<ChildProcess>> search = ChildProcess::start(command_);
  if (!search.ok()) return end(search.status());
  search_ = *std::move(search);
}

void LossWatch::end(const absl::StatusOr<std::string>& answer) {
  search_.reset();
  line_.say(answer.ok() ? "dist-run: " + *answer
                        : absl::StrCat("dist-run: note: the cause was not found: ",
                                       answer.status().message(), "\nto look again, run:\n  ",
                                       forShell(command_), "\n"));
}

void LossWatch::finish(absl::FunctionRef<bool()> givesUp) {
  if (!search_) return;
  while (!search_->hasEnded()) {
    if (givesUp()) return end(absl::CancelledError("the run could wait no longer"));
    std::this_thread::sleep_for(10ms);
  }
  end(answerOf(*search_));
}

}  // namespace meshwright
