// Says whether two runs of one step agree, up to rounding. docs/debugging.md has the rules.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/debug/probes.h"
#include "runtime/io/tensor_set.h"

namespace meshwright {

// Relative, and in norm.
struct Tolerance {
  // For a step whose coarsest rounding is to that type, times `factor`.
  static Tolerance of(program::DataType type, double factor);

  double losses = 0;
  double tensors = 0;
  double updates = 0;  // Also for gradients, which jump where a ReLU's input is about 0.
};

std::vector<double> numbersOf(const HostTensor& tensor);

struct Difference {
  std::string subject;  // "the output 'logits'".
  std::string detail;   // How large it is, and where.
};

// Everything about one run of a step.
struct StepRecord {
  const std::map<std::string, double>& metrics;
  const TensorSet& outputs;
  const TensorSet& state;  // After the step.
};

// Both runs began with the state `before`. The loss comes first.
std::vector<Difference> compareSteps(const program::Program& program, const TensorSet& before,
                                     const StepRecord& found, const StepRecord& expected,
                                     const Tolerance& tolerance);

// The first of the values or gradients that differs. One whose difference can be followed to a
// result is preferred, since a sum that cancels to rounding noise differs and does no harm.
std::optional<Difference> firstDifference(const ProbeList& list, Exposure exposure,
                                          const TensorSet& found, const TensorSet& expected,
                                          const Tolerance& tolerance);

}  // namespace meshwright
