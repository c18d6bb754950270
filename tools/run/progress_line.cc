#include "tools/run/progress_line.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "runtime/launch/launcher.h"
#include "runtime/program/data_type.h"

namespace meshwright {
namespace {

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

constexpr std::string_view kEraseToEndOfLine = "\x1b[K";

// "0:07" or "12:03:40".
std::string formatTime(double seconds) {
  constexpr double kMost = 1e15;
  const auto whole = static_cast<int64_t>(std::ceil(std::min(seconds, kMost)));
  if (whole < 3600) return absl::StrFormat("%d:%02d", whole / 60, whole % 60);
  return absl::StrFormat("%d:%02d:%02d", whole / 3600, whole / 60 % 60, whole % 60);
}

// "23.4", "812" or "1.2M".
std::string formatRate(double rate) {
  if (rate >= 1e6) return absl::StrFormat("%.1fM", rate / 1e6);
  if (rate >= 1e4) return absl::StrFormat("%.1fk", rate / 1e3);
  return rate >= 100 ? absl::StrFormat("%.0f", rate) : absl::StrFormat("%.3g", rate);
}

// A line that wraps cannot be written over. Whole fields are dropped, from the right.
void fitToTerminal(std::string& line) {
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0) return;
  const size_t room = size.ws_col - 1;
  if (line.size() > room) line.resize(std::min(room, line.rfind("  ", room)));
}

}  // namespace

StepWork StepWork::of(const program::Program& program) {
  for (const program::Tensor& tensor : program.tensors()) {
    if (tensor.role() != program::Tensor::INPUT || tensor.shape().empty()) continue;
    const auto rows = static_cast<double>(tensor.shape(0));
    if (tensor.shape_size() != 2 || !isIntegral(tensor.type())) return {rows, "samples"};
    return {rows * static_cast<double>(tensor.shape(1)), "tokens"};
  }
  return {};
}

std::string formatMetrics(std::span<const Metric> metrics) {
  std::string text;
  for (const Metric& metric : metrics) {
    // The sign of a NaN means nothing.
    const double value = std::isnan(metric.value) ? std::abs(metric.value) : metric.value;
    absl::StrAppendFormat(&text, "  %s %.6g", metric.name, value);
  }
  return text;
}

ProgressLine::ProgressLine(int64_t lastStep, StepWork work, bool mayUseTerminal)
    : lastStep_(lastStep),
      work_(std::move(work)),
      onTerminal_(mayUseTerminal && isatty(STDERR_FILENO) != 0 &&
                  processEnvironment("TERM") != "dumb"),
      paceStart_(Clock::now()),
      shownAt_(paceStart_) {}

std::string ProgressLine::describe(const StepReport& report) {
  const double recent =
      Seconds(report.end - shownAt_).count() / static_cast<double>(stepsSinceShown_);
  const double usual = Seconds(report.end - paceStart_).count() / static_cast<double>(pacedSteps_);
  std::vector<Metric> metrics(report.metrics.begin(), report.metrics.end());
  const auto others = std::ranges::stable_partition(
      metrics, [](const Metric& metric) { return metric.name == "loss"; });
  return absl::StrFormat("step %d/%d%s  %.*f ms  %s %s/s  %s left%s", report.step, lastStep_,
                         formatMetrics({metrics.begin(), others.begin()}), recent < 0.01 ? 3 : 1,
                         1000 * recent, formatRate(work_.amount / recent), work_.unit,
                         formatTime(usual * static_cast<double>(lastStep_ - report.step)),
                         formatMetrics(others));
}

void ProgressLine::update(const StepReport& report) {
  ++pacedSteps_;
  ++stepsSinceShown_;
  if (report.end < nextDue_ && report.step != lastStep_) return;
  std::string line = describe(report);
  if (onTerminal_) fitToTerminal(line);
  line = onTerminal_ ? absl::StrCat("\r", line, kEraseToEndOfLine) : line + "\n";
  std::fputs(line.c_str(), stderr);
  isOpen_ = onTerminal_;
  nextDue_ = report.end + (onTerminal_ ? 100ms : 1000ms);
  shownAt_ = report.end;
  stepsSinceShown_ = 0;
  if (std::exchange(isFirstStep_, false)) {
    paceStart_ = report.end;
    pacedSteps_ = 0;
  }
}

void ProgressLine::say(const std::string& lines) {
  const std::string erase = isOpen_ ? absl::StrCat("\r", kEraseToEndOfLine) : "";
  std::fputs((erase + lines).c_str(), stderr);
  if (std::exchange(isOpen_, false)) nextDue_ = {};
}

void ProgressLine::close() {
  if (std::exchange(isOpen_, false)) std::fputc('\n', stderr);
}

}  // namespace meshwright
