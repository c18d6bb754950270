// Programs built by hand, and what they should compute.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/session/session.h"

namespace meshwright {

// Sets the CPU as the target, and support/kernels.cc as the kernel image.
program::Program withTestKernels(program::Program program);

// Least squares by SGD with momentum, on batches of x [6, 5] and y [6]. The rows, the weights "w"
// and their "w.velocity" are all split over the ranks by the ceil rule, so some parts are short or
// empty. The output is "prediction", and the metrics are "loss" and, in training, "lr".
ProgramFile regressionProgram(int ranks);
// Three batches.
TensorSet regressionData();

struct RegressionResult {
  std::vector<double> losses;
  std::vector<double> weights;
  std::vector<double> lastPrediction;
};
// By plain loops in float64.
RegressionResult expectedRegression(int steps);

// Two ranks share the input "ids" [4] of int64, check their halves against a bound of 10, and then
// all-reduce a number. Before that, rank 1 sleeps for `delayMs`.
ProgramFile lookupProgram(int delayMs = 0);

// A pipeline of two ranks. Rank 0 sends each element of "x" [microBatches] to rank 1, and gets it
// back into "y". It runs `lead` micro-batches ahead, and every wait is in a call of its own.
ProgramFile echoProgram(int microBatches, int lead);

std::unique_ptr<Session> openSession(ProgramFile file, const SessionOptions& options = {});

// What a run reported.
struct RunRecord {
  absl::Status status;
  std::vector<int64_t> steps;
  std::map<std::string, std::vector<double>> metrics;
};
RunRecord runSteps(Session& session, int64_t steps, const TensorSet& data = regressionData(),
                   StepKind kind = StepKind::kTrain);

}  // namespace meshwright
