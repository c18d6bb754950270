#include "frontend/search/search.h"

#include <cmath>
#include <set>

#include "absl/strings/str_format.h"
#include "frontend/cluster_file.h"
#include "frontend/plan/plan_text.h"
#include "frontend/search/contest.h"
#include "passes/codegen/program_writer.h"
#include "passes/units.h"
#include "runtime/io/file.h"
#include "runtime/support/errors.h"

namespace meshwright {
namespace {

constexpr double kMillisecondsPerSecond = 1e3;

/// Compiling takes time in proportion to the ops, so a larger model has fewer finalists. No clock
/// is read: the same model, plan and cluster always give the same result.
int64_t budgetFor(const plan::Plan::Auto& options, const planner::Graph& graph) {
  constexpr double kEffort = 330;
  constexpr int64_t kFewest = 6;
  constexpr int64_t kMost = 64;
  if (options.has_finalists()) return options.finalists();
  const double budget = kEffort / std::sqrt(static_cast<double>(graph.size + 1));
  return std::clamp(static_cast<int64_t>(budget), kFewest, kMost);
}

std::string millisecondsText(double milliseconds) {
  return milliseconds < 1000 ? absl::StrFormat("%.3g ms", milliseconds)
                             : absl::StrFormat("%.0f ms", milliseconds);
}

std::string verdictOn(const Finalist& loser, const Finalist& winner, double limit) {
  if (!loser.outcome.prediction) return "does not compile: " + loser.outcome.error;
  if (!loser.fits) {
    return "needs " + formatBytes(loser.outcome.memory.total - static_cast<int64_t>(limit)) +
           " more than a rank has";
  }
  const planner::TimeShares& own = loser.outcome.prediction->shares;
  const planner::TimeShares& best = winner.outcome.prediction->shares;
  const auto [extra, what] = std::max<std::pair<double, std::string>>(
      {{own.compute - best.compute, "computing"},
       {own.exposedCommunication - best.exposedCommunication, "waiting for transfers"},
       {own.bubble - best.bubble, "waiting for other ranks"}});
  constexpr double kNoticeable = 5e-4;
  const double slower = (loser.seconds() / winner.seconds()) - 1;
  if (!(slower >= kNoticeable)) return "is no faster";
  const std::string verdict =
      absl::StrFormat("is %.1f%% slower: %s more %s", 100 * slower,
                      millisecondsText(extra * kMillisecondsPerSecond), what);
  const bool isOffset = extra > 2 * (loser.seconds() - winner.seconds());
  return isOffset ? verdict + ", which it partly makes up elsewhere" : verdict;
}

/// Upwards, to four digits.
double roundedUp(double value) {
  const double unit = std::pow(10, std::floor(std::log10(value)) - 3);
  return (std::floor(value / unit) + 1) * unit;
}

LogicalResult refuse(const Contest& contest, const SearchProblem& problem, const PlanFile& plan,
                     bool isUsersLimit) {
  const int64_t ranks = problem.space.ranks;
  const std::string subject =
      llvm::formatv("no plan for {0} rank{1}", ranks, ranks == 1 ? "" : "s");
  if (contest.finalists().empty()) {
    return emitError(plan.locate("auto"))
           << subject
           << " agrees with the plan's axes, cuts and zero; fix less, or change the ranks";
  }
  const Finalist* leanest = contest.leanest();
  if (!leanest) {
    const auto& all = contest.finalists();
    const auto failing =
        llvm::find_if(all, [](const Finalist& each) { return !each.outcome.prediction; });
    return emitError(plan.locate("auto"))
           << subject << " compiles; with " << problem.summaryOf(failing->proposal) << ": "
           << failing->outcome.error;
  }
  const auto [total, weights, optimizerState, inputsAndOutputs] = leanest->outcome.memory;
  const int64_t rest = std::max<int64_t>(0, total - weights - optimizerState - inputsAndOutputs);
  return emitError(plan.locate(plan.message().has_memory_gib() ? "memory_gib" : "auto"))
         << subject << " fits in " << (isUsersLimit ? "" : "the cluster's ")
         << absl::StrFormat("%.4g GiB a rank. The least that would do is memory_gib: %.4g",
                            *problem.memoryGib, roundedUp(static_cast<double>(total) / kGib))
         << ", with " << problem.summaryOf(leanest->proposal) << ". Of those " << formatBytes(total)
         << ", weights take " << formatBytes(weights) << ", the optimizer's state "
         << formatBytes(optimizerState) << ", inputs and outputs " << formatBytes(inputsAndOutputs)
         << ", and " << (problem.graph.trains ? "gradients and " : "") << "activations "
         << formatBytes(rest)
         << ". Allow that much, or use more ranks, a smaller batch or 16-bit precision";
}

std::vector<SearchResult::Entry> rankingOf(const Contest& contest, const SearchProblem& problem) {
  const Finalist* winner = contest.winner();
  auto ranked = llvm::to_vector(llvm::make_pointer_range(contest.finalists()));
  const auto placeOf = [&](const Finalist* each) {
    return std::tuple(each != winner, each->outcome.prediction ? each->seconds() : INFINITY);
  };
  llvm::stable_sort(ranked,
                    [&](const Finalist* a, const Finalist* b) { return placeOf(a) < placeOf(b); });
  std::vector<SearchResult::Entry> entries;
  std::set<std::pair<double, int64_t>> seen;
  for (const Finalist* each : ranked) {
    // Propagation has undone such a variation.
    if (each->outcome.prediction &&
        !seen.emplace(each->seconds(), each->outcome.memory.total).second &&
        each->proposal.original) {
      continue;
    }
    entries.push_back(
        {problem.summaryOf(each->proposal), planText(each->plan),
         each->outcome.prediction ? std::optional(each->seconds() * kMillisecondsPerSecond)
                                  : std::nullopt,
         each->outcome.memory.total,
         each == winner ? "is chosen" : verdictOn(*each, *winner, *problem.memoryGib * kGib)});
  }
  return entries;
}

}  // namespace

std::string SearchResult::text() const {
  constexpr size_t kMostShown = 8;
  std::string text = absl::StrFormat(
      "# auto estimated %d plans, and compiled and simulated %d. Times are predictions for %s.\n",
      candidates, finalists.size(), cluster);
  for (const Entry& entry : ArrayRef(finalists).take_front(kMostShown)) {
    const bool compiles = entry.predictedMs.has_value();
    absl::StrAppendFormat(&text, "# %10s %10s  %s\n#%24s%s\n",
                          compiles ? millisecondsText(*entry.predictedMs) : "",
                          compiles ? formatBytes(entry.peakBytes) : "", entry.summary, "",
                          StringRef(entry.verdict).split('\n').first.str());
  }
  return text + finalists[0].plan;
}

FailureOr<SearchResult> searchPlan(ModuleOp module, const PlanFile& plan, bool forCuda) {
  if (isLowered(module)) {
    return emitError(module->getLoc(), "this module is lowered already, so no plan applies to it");
  }
  FailureOr<SearchProblem> problem = failure();
  {
    // Compiling the plan that is found gives the warnings that apply to it.
    const ScopedDiagnosticHandler onlyErrors(module.getContext(), [](Diagnostic& diagnostic) {
      return success(diagnostic.getSeverity() == DiagnosticSeverity::Warning);
    });
    problem = SearchProblem::of(module, plan);
  }
  if (failed(problem)) return failure();
  const FailureOr<plan::Cluster> cluster = clusterOf(*module.getContext(), plan, forCuda);
  if (failed(cluster)) return failure();
  const planner::CostModel model(*cluster, static_cast<int>(problem->space.ranks));
  const bool isUsersLimit = problem->memoryGib.has_value();
  if (!isUsersLimit) problem->memoryGib = model.memoryBytes() / kGib;

  std::vector<planner::Candidate> candidates =
      findCandidates(problem->space, problem->graph, model);
  const int64_t count = std::ssize(candidates);
  const auto judge = [&](const plan::Plan& tried, bool fits) {
    return tryPlan(module, plan.with(tried), *cluster, forCuda, fits);
  };
  Contest contest(*problem, std::move(candidates), judge);
  contest.run(budgetFor(plan.message().auto_(), problem->graph));
  if (!contest.winner()) return refuse(contest, *problem, plan, isUsersLimit);
  return SearchResult{plan.with(contest.winner()->plan), count, std::string(cluster->name()),
                      rankingOf(contest, *problem)};
}

}  // namespace meshwright
