// A plan's `auto`: searches for all that the plan leaves open. docs/auto.md describes how.
#pragma once

#include "frontend/plan/plan_file.h"

namespace meshwright {

struct SearchResult {
  /// A plan that was compiled and simulated.
  struct Entry {
    std::string summary;
    std::string plan;
    std::optional<double> predictedMs;  // None if it does not compile.
    int64_t peakBytes = 0;
    std::string verdict;
  };

  PlanFile plan;  // An ordinary one.
  int64_t candidates = 0;
  std::string cluster;
  std::vector<Entry> finalists;  // The winner first.

  /// For the terminal.
  std::string text() const;
};

/// `module` is left as it is. Fails, with an error, if no plan compiles and fits.
FailureOr<SearchResult> searchPlan(ModuleOp module, const PlanFile& plan, bool forCuda);

}  // namespace meshwright
