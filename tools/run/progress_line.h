// Shows on standard error how a run is going.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "runtime/program/program.pb.h"
#include "runtime/session/step_report.h"

namespace meshwright {

// What one step takes in.
struct StepWork {
  // Tokens if the first input is a matrix of integers, and otherwise its rows as samples.
  static StepWork of(const program::Program& program);

  double amount = 1;
  std::string unit = "steps";
};

// One line that changes on a terminal, and otherwise a new one each second.
class ProgressLine {
 public:
  // The first step is timed from now.
  ProgressLine(int64_t lastStep, StepWork work, bool mayUseTerminal);

  // Called for every step. It shows those that are due, and the last.
  void update(const StepReport& report);
  // Writes whole lines that stay.
  void say(const std::string& lines);
  // Leaves a terminal's line as it is, and moves below it.
  void close();

 private:
  std::string describe(const StepReport& report);

  const int64_t lastStep_;
  const StepWork work_;
  const bool onTerminal_;
  // The first step is slower than the rest, and so it stops counting once there are others.
  Clock::time_point paceStart_;
  int64_t pacedSteps_ = 0;
  bool isFirstStep_ = true;
  Clock::time_point shownAt_;
  int64_t stepsSinceShown_ = 0;
  Clock::time_point nextDue_;
  bool isOpen_ = false;
};

// "  loss 2.31  lr 0.001".
std::string formatMetrics(std::span<const Metric> metrics);

}  // namespace meshwright
