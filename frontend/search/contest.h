// Decides which candidates are compiled and simulated, and learns from each one how far the
// estimates of its kind are off.
#pragma once

#include <map>

#include "frontend/search/problem.h"
#include "frontend/search/trial.h"

namespace meshwright {

/// Up to so many ops, fitting the memory exactly is affordable, and so is varying the winner.
inline constexpr int64_t kSmallModel = 1000;

struct Finalist {
  Proposal proposal;
  plan::Plan plan;
  Outcome outcome;
  bool fits = false;

  double seconds() const { return outcome.prediction->step; }
};

class Contest {
 public:
  /// The second argument says whether the compiler is to fit the memory limit.
  using Judge = function_ref<Outcome(const plan::Plan&, bool)>;

  Contest(const SearchProblem& problem, std::vector<planner::Candidate> candidates, Judge judge);

  /// Compiles about `budget` plans, and a few more if none of those fits.
  void run(int64_t budget);

  const std::vector<Finalist>& finalists() const { return finalists_; }
  /// The fastest that fits; or null.
  const Finalist* winner() const;
  /// If none fits: the smallest of those that are tried under any limit; or null.
  const Finalist* leanest() const { return leanest_ ? &finalists_[*leanest_] : nullptr; }

 private:
  /// How the simulator's figures compare with the estimates of some candidates.
  struct Lesson {
    std::optional<double> time;
    std::optional<double> activations;
    int visits = 0;
    int failures = 0;
  };
  using Family = std::pair<const planner::Layout*, bool>;

  static Family familyOf(const planner::Candidate& candidate);
  double leastActivationsOf(const planner::Estimate& estimate) const;
  /// The share of its layers that a candidate would have to recompute; nothing if all are too few.
  std::optional<double> recomputedShare(const planner::Candidate& candidate) const;
  void explore(int64_t budget);
  void economize(int64_t count);
  size_t shrink(size_t base, int64_t& tries);
  void refine(int64_t budget);
  /// Gives its position among the finalists.
  size_t enter(Proposal proposal);
  void learn(const Finalist& finalist, double recomputed);
  void generalize();

  const SearchProblem& problem_;
  std::vector<planner::Candidate> candidates_;
  Judge judge_;
  double limit_;
  /// Whether the model is small enough for the compiler's own, exact search for what to recompute.
  bool fitsExactly_;
  std::vector<Finalist> finalists_;
  std::map<std::string, size_t> byPlan_;
  std::map<Family, Lesson> lessons_;
  Lesson overall_;  // For a kind that has not been tried.
  /// By candidate: recomputed shares between these two have yet to be tried.
  std::map<size_t, std::pair<double, double>> openShares_;
  std::optional<size_t> leanest_;
  int64_t spent_ = 0;
};

/// Proposals that differ from `base` in one choice, the most promising first.
std::vector<Proposal> variationsOf(const Proposal& base, const SearchProblem& problem);

}  // namespace meshwright
