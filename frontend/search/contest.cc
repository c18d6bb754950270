#include "frontend/search/contest.h"

#include <cmath>
#include <numeric>
#include <set>
#include "passes/units.h"

namespace meshwright {
namespace {

using planner::Candidate;
using planner::Estimate;

/// A kind of candidate that has not been tried may be this much faster than expected.
constexpr double kOptimism = 0.85;
/// Each visit to a kind makes the others more interesting.
constexpr double kBoredom = 0.02;
/// A candidate that is expected to be this much slower than the winner is not tried.
constexpr double kHopeless = 1.25;
/// The compiler's segments save at least about this share of the activations.
constexpr double kSavedBySegments = 0.6;
/// Recomputed shares are multiples of this.
constexpr double kShareStep = 1.0 / 16;
/// By what factor an estimate of activations is believed to be off.
constexpr double kMostError = 4;
constexpr int kMostFailures = 2;
/// Times that differ by less are equal, and the earlier, plainer plan wins.
constexpr double kSameTime = 1e-9;
/// What a rule must gain that a reader would wonder about.
constexpr double kPriceOfOddity = 2e-3;

double scoreOf(const Finalist& finalist) {
  return finalist.seconds() * (1 + (kPriceOfOddity * finalist.proposal.oddities));
}

}  // namespace

Contest::Contest(const SearchProblem& problem, std::vector<Candidate> candidates, Judge judge)
    : problem_(problem),
      candidates_(std::move(candidates)),
      judge_(judge),
      limit_(*problem.memoryGib * kGib),
      fitsExactly_(
          problem.graph.size <= kSmallModel || !problem.space.mayRecompute ||
          llvm::none_of(problem.graph.layers, std::mem_fn(&planner::Graph::Layer::isNamed))) {}

void Contest::run(int64_t budget) {
  const bool varies = problem_.graph.size <= kSmallModel || budget > 8;
  explore(varies ? std::max<int64_t>(1, budget * 3 / 5) : budget);
  if (!winner()) {
    economize(problem_.graph.size <= kSmallModel ? std::max<int64_t>(6, budget / 2) : 3);
    if (!winner()) return;
    budget = spent_ + std::max<int64_t>(1, budget / 2);
    explore(budget);
  }
  refine(budget);
  explore(budget);
}

const Finalist* Contest::winner() const {
  const Finalist* best = nullptr;
  for (const Finalist& each : finalists_) {
    if (each.fits && (!best || scoreOf(each) < scoreOf(*best) * (1 - kSameTime))) best = &each;
  }
  return best;
}

Contest::Family Contest::familyOf(const Candidate& candidate) {
  return {candidate.layout.get(), candidate.microBatches > 1};
}

double Contest::leastActivationsOf(const Estimate& estimate) const {
  if (!problem_.graph.trains) return estimate.activationBytes;
  if (!fitsExactly_) return estimate.leastActivationBytes;
  return std::min(estimate.leastActivationBytes, (1 - kSavedBySegments) * estimate.activationBytes);
}

std::optional<double> Contest::recomputedShare(const Candidate& candidate) const {
  const Estimate& estimate = candidate.estimate;
  const auto lesson = lessons_.find(familyOf(candidate));
  const bool isKnown = lesson != lessons_.end() && lesson->second.activations;
  const double scale = (isKnown ? lesson->second : overall_).activations.value_or(1);
  const double excess = estimate.stateBytes + (scale * estimate.activationBytes) - limit_;
  if (excess <= 0) return 0;
  const double savable = scale * (estimate.activationBytes - leastActivationsOf(estimate));
  if (excess > savable) return std::nullopt;
  return std::ceil(excess / savable / kShareStep) * kShareStep;
}

/// Tries the candidate that is expected to be fastest, again and again.
void Contest::explore(int64_t budget) {
  // A large model has few tries, and under a tight limit plans that do not fit would take them all.
  int64_t freeMisfits = budget;
  while (spent_ < budget) {
    const Finalist* best = winner();
    double lowest = best ? kHopeless * best->seconds() : std::numeric_limits<double>::infinity();
    std::optional<std::pair<size_t, double>> next;
    for (auto [index, candidate] : llvm::enumerate(candidates_)) {
      const auto known = lessons_.find(familyOf(candidate));
      const Lesson lesson = known == lessons_.end() ? Lesson() : known->second;
      const std::optional<double> share = recomputedShare(candidate);
      const auto open = openShares_.find(index);
      if (!share || lesson.failures >= kMostFailures ||
          (open != openShares_.end() &&
           (*share <= open->second.first || *share >= open->second.second))) {
        continue;
      }
      const double seconds =
          (candidate.estimate.seconds + (*share * candidate.estimate.recomputeSeconds)) *
          lesson.time.value_or(kOptimism * overall_.time.value_or(1)) *
          (1 + (kBoredom * lesson.visits));
      if (seconds >= lowest) continue;
      lowest = seconds;
      next = {index, *share};
    }
    if (!next) return;
    const auto [index, share] = *next;
    const bool isFitted = fitsExactly_ && share > 0;
    const int64_t spentBefore = spent_;
    const Finalist& entered =
        finalists_[enter({candidates_[index], isFitted ? 0 : share, isFitted})];
    if (!entered.fits && !fitsExactly_ && freeMisfits-- > 0) spent_ = spentBefore;
    auto& [tooLittle, enough] = openShares_.try_emplace(index, -1, 2).first->second;
    (entered.fits ? enough : tooLittle) = share;
    if (isFitted || !entered.outcome.prediction) tooLittle = 1;
    learn(entered, share);
    generalize();
  }
}

void Contest::learn(const Finalist& finalist, double recomputed) {
  Lesson& lesson = lessons_[familyOf(finalist.proposal.candidate)];
  ++lesson.visits;
  if (!finalist.outcome.prediction) {
    ++lesson.failures;
    return;
  }
  const Estimate& estimate = finalist.proposal.candidate.estimate;
  const double expected = estimate.seconds + (recomputed * estimate.recomputeSeconds);
  if (expected > 0) {
    lesson.time = std::min(finalist.seconds() / expected, lesson.time.value_or(INFINITY));
  }
  // A plan that was fitted to the limit says nothing of what it would have needed.
  if (finalist.outcome.wasFitted && finalist.fits) return;
  if (finalist.proposal.isFitted) recomputed = finalist.fits ? 0 : 1;
  const double activations =
      std::lerp(estimate.activationBytes, leastActivationsOf(estimate), recomputed);
  if (activations <= 0) return;
  constexpr double kMargin = 1.02;
  const double ratio = (finalist.fits ? 1 : kMargin) *
                       (static_cast<double>(finalist.outcome.memory.total) - estimate.stateBytes) /
                       activations;
  lesson.activations = std::clamp(ratio, 1 / kMostError, kMostError);
  if (!finalist.fits) lesson.activations = std::max(*lesson.activations, ratio);
}

/// By the lower median, so that one plan that compiles badly does not discredit the others.
void Contest::generalize() {
  for (const auto ratio : {&Lesson::time, &Lesson::activations}) {
    std::vector<double> known;
    for (const auto& [family, lesson] : lessons_) {
      if (lesson.*ratio) known.push_back(*(lesson.*ratio));
    }
    // The estimate itself has a vote, against a single witness that is far off.
    if (known.size() == 1 && known[0] > kMostError / 2) known.push_back(1);
    llvm::sort(known);
    if (!known.empty()) overall_.*ratio = known[(known.size() - 1) / 2];
  }
}

/// Tries the smallest candidates. Which these are does not depend on the limit, so a limit of what
/// one of them needs is sure to be met.
void Contest::economize(int64_t count) {
  auto bySize = llvm::to_vector(llvm::make_pointer_range(candidates_));
  llvm::stable_sort(bySize, [&](const Candidate* a, const Candidate* b) {
    return a->estimate.stateBytes + leastActivationsOf(a->estimate) <
           b->estimate.stateBytes + leastActivationsOf(b->estimate);
  });
  std::set<std::pair<Family, bool>> kinds;
  std::vector<size_t> compiled;
  for (const Candidate* candidate : bySize) {
    if (std::ssize(compiled) == count || std::ssize(kinds) == kMostFailures * count) break;
    if (!kinds.emplace(familyOf(*candidate), candidate->zero == 3).second) continue;
    const bool recomputes = problem_.graph.trains;
    const size_t index =
        enter({*candidate, recomputes && !fitsExactly_ ? 1.0 : 0.0, recomputes && fitsExactly_});
    learn(finalists_[index], 1);
    generalize();
    if (finalists_[index].fits) return;
    if (finalists_[index].outcome.prediction) compiled.push_back(index);
  }
  const auto bytesOf = [&](size_t index) { return finalists_[index].outcome.memory.total; };
  std::ranges::stable_sort(compiled, {}, bytesOf);
  int64_t tries = problem_.graph.size <= kSmallModel ? 2 * count : 0;
  for (size_t index : compiled) {
    if (!winner()) index = shrink(index, tries);
    if (!leanest_ || bytesOf(index) < bytesOf(*leanest_)) leanest_ = index;
  }
}

/// Keeps each variation that is smaller, until none is or one fits.
size_t Contest::shrink(size_t base, int64_t& tries) {
  for (bool hasShrunk = true; std::exchange(hasShrunk, false) && !finalists_[base].fits;) {
    Proposal fitted = finalists_[base].proposal;
    fitted.isFitted = problem_.graph.trains;
    for (Proposal& variation : variationsOf(fitted, problem_)) {
      if (variation.recomputed > 0) continue;
      if (--tries < 0) return base;
      const size_t index = enter(std::move(variation));
      const Outcome& outcome = finalists_[index].outcome;
      hasShrunk =
          outcome.prediction && outcome.memory.total < finalists_[base].outcome.memory.total;
      if (!hasShrunk) continue;
      base = index;
      break;
    }
  }
  return base;
}

/// Keeps each variation that is faster, until none is.
void Contest::refine(int64_t budget) {
  for (bool hasImproved = true; std::exchange(hasImproved, false);) {
    const size_t base = winner() - finalists_.data();
    for (Proposal& variation : variationsOf(finalists_[base].proposal, problem_)) {
      if (spent_ >= budget) return;
      enter(std::move(variation));
      hasImproved = winner() != &finalists_[base];
      if (hasImproved) break;
    }
  }
}

size_t Contest::enter(Proposal proposal) {
  plan::Plan plan = problem_.planFor(proposal);
  const auto [known, isNew] = byPlan_.try_emplace(plan.SerializeAsString(), finalists_.size());
  if (!isNew) return known->second;
  // The schedule "auto" depends on the limit.
  Outcome outcome = judge_(plan, proposal.isFitted || plan.pipeline().schedule() == "auto");
  spent_ += outcome.wasFitted ? 2 : 1;
  if (proposal.isFitted && !outcome.wasFitted && plan.pipeline().schedule() != "auto") {
    proposal.isFitted = false;
    plan = problem_.planFor(proposal);
    const auto [same, isFirst] = byPlan_.try_emplace(plan.SerializeAsString(), finalists_.size());
    if (!isFirst && same != known) return known->second = same->second;
  }
  const bool fits = outcome.prediction && static_cast<double>(outcome.memory.total) <= limit_;
  finalists_.push_back({std::move(proposal), std::move(plan), std::move(outcome), fits});
  return finalists_.size() - 1;
}

}  // namespace meshwright
