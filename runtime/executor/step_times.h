// How long each part of a rank's steps took.
#pragma once

#include <cstdint>
#include <vector>

namespace meshwright {

// Sums over `steps`. The first step pays for cold pages and lazy loading, so a second replaces it.
struct StepTimes {
  int64_t steps = 0;
  bool isWarm = false;
  bool trains = false;  // Which schedule it is.
  double inputSeconds = 0;
  std::vector<double> instructionSeconds;  // Call after call, each with its task's instructions.
};

}  // namespace meshwright
