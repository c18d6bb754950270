// What a search starts from, and how a point of it is written as a plan.
#pragma once

#include "frontend/plan/plan_file.h"
#include "passes/planner/search/candidate.h"

namespace meshwright {

/// A candidate, with the choices that only compiling can judge.
struct Proposal {
  planner::Candidate candidate;
  double recomputed = 0;  // The share of each chunk's layers that the plan names.
  bool isFitted = false;  // Whether the compiler recomputes what it must, under the limit.
  bool marksInnerValues = true;
  /// For a variation: how it differs from the candidate that it began as, and that one's layout.
  std::string variation;
  std::shared_ptr<const planner::Layout> original;
  int oddities = 0;  // Splits that the layout had no reason for.

  const planner::Layout& solvedLayout() const { return original ? *original : *candidate.layout; }
};

struct SearchProblem {
  /// `module` is left as it is. Fails, with an error, if the plan does not suit it.
  static FailureOr<SearchProblem> of(ModuleOp module, const PlanFile& plan);

  plan::Plan planFor(const Proposal& proposal) const;
  /// "dp=2, tp=2 (97% of the weights), 4 micro-batches, zero 1".
  std::string summaryOf(const Proposal& proposal) const;

  plan::Plan given;
  planner::Space space;
  planner::Graph graph;
  size_t sourceCount = 0;  // The first of the graph's names.
  bool hasMarks = false;
  std::optional<double> memoryGib;  // The user's limit; the search fills in the cluster's.
};

}  // namespace meshwright
