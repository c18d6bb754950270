#include "passes/pipeline/scheduler/search.h"

#include <algorithm>
#include <functional>

#include "passes/pipeline/scheduler/fill.h"
#include "passes/pipeline/scheduler/pattern.h"

namespace meshwright::pipeline {
namespace {

constexpr Eagerness kEagernesses[] = {{0}, {0.5}, {1}, {1, 0}, {1, 0.5}, {1, 1.5}};

/// A pattern for any number of micro-batches.
using Recipe = std::function<Pattern(const Sweep&)>;

Recipe alternatingUpTo(double slack, int64_t mostLag) {
  return [=](const Sweep& sweep) {
    Pattern pattern = alternating(sweep, slack);
    for (int64_t& lag : pattern.lags) lag = std::min(lag, mostLag);
    return pattern;
  };
}

/// Tries recipes on enough micro-batches to reach a steady state, and applies the best to all.
class Search {
 public:
  explicit Search(const Sweep& sweep)
      : sweep_(sweep),
        depth_(std::ranges::max(alternating(sweep).lags)),
        sample_(sweep.tasks, static_cast<int>(std::min<int64_t>(
                                 sweep.microBatches, std::max<int64_t>(64, 3 * (depth_ + 1))))) {}

  /// The rounds that a micro-batch stays in flight under 1F1B, after its first.
  int64_t depth() const { return depth_; }

  /// Tries `family(n)` for the largest n up to `most` that fits. Memory must grow with n.
  void tryLargest(int64_t most, const std::function<Recipe(int64_t)>& family,
                  const std::vector<int64_t>& mostBytes) {
    int64_t low = 0;
    for (int64_t next = most; low < most; next = (low + most + 1) / 2) {
      if (suits(family(next), mostBytes)) {
        low = next;
      } else {
        most = next - 1;
      }
    }
    tryRecipe(family(low), mostBytes);
  }

  void tryRecipe(const Recipe& recipe, const std::vector<int64_t>& mostBytes) {
    if (!suits(recipe, mostBytes)) return;
    Order start = orderOf(sample_, recipe(sample_));
    if (!fits(sample_, start, mostBytes)) return;
    for (Eagerness eagerness : kEagernesses) {
      Cost cost = Cost::of(sample_, fillBubbles(sample_, start, mostBytes, eagerness));
      if (!best_ || cost.isBelow(best_->cost)) best_ = {recipe, mostBytes, eagerness, cost};
    }
  }

  std::optional<Order> finish() const {
    if (!best_) return std::nullopt;
    return fillBubbles(sweep_, orderOf(sweep_, best_->recipe(sweep_)), best_->mostBytes,
                       best_->eagerness);
  }

 private:
  struct Trial {
    Recipe recipe;
    std::vector<int64_t> mostBytes;
    Eagerness eagerness;
    Cost cost;
  };

  bool suits(const Recipe& recipe, const std::vector<int64_t>& mostBytes) const {
    return fits(sweep_, orderOf(sweep_, recipe(sweep_)), mostBytes);
  }

  const Sweep& sweep_;
  const int64_t depth_;
  const Sweep sample_;
  std::optional<Trial> best_;
};

}  // namespace

Cost Cost::of(const Sweep& sweep, const Order& order) {
  Playback playback = play(sweep, order);
  return {playback.longestSpan, playback.end};
}

bool Cost::isBelow(const Cost& other) const {
  double rounding = 1e-11 * other.end;
  return longestSpan < other.longestSpan - rounding ||
         (longestSpan <= other.longestSpan + rounding && end < other.end - rounding);
}

bool fits(const Sweep& sweep, const Order& order, const std::vector<int64_t>& mostBytes) {
  return std::ranges::equal(peakBytes(sweep, order), mostBytes, std::less_equal());
}

std::vector<int64_t> leastBytes(const Sweep& sweep) {
  return peakBytes(sweep, orderOf(sweep, alternating(sweep, 0)));
}

std::optional<Order> searchOrder(const Sweep& sweep, const std::vector<int64_t>& mostBytes) {
  Search search(sweep);
  const std::vector<int64_t> least = leastBytes(sweep);
  const int64_t depth = search.depth();
  // Memory is offered in steps, so that none is taken that saves no time.
  std::vector<int64_t> offered;
  for (int slack = 1; slack <= 3; ++slack) {
    int64_t inFlight = std::min<int64_t>(slack * (depth + 1), sweep.microBatches);
    std::vector<int64_t> bytes = mostBytes;
    for (size_t d = 0; d < bytes.size(); ++d) {
      if (least[d] <= bytes[d] / inFlight) bytes[d] = least[d] * inFlight;
    }
    if (bytes == offered) break;
    offered = bytes;
    search.tryLargest(
        slack * depth,
        [&](int64_t lag) { return alternatingUpTo(lag == 0 ? 0 : (lag + 0.5) / depth, lag); },
        offered);
    search.tryLargest(depth, [](int64_t lag) { return alternatingUpTo(1, lag); }, offered);
    search.tryRecipe(interleaved, offered);
  }
  return search.finish();
}

Order searchInMemoryOf1F1B(const Sweep& sweep) {
  std::vector<int64_t> bytes = peakBytes(sweep, orderOf(sweep, alternating(sweep)));
  const std::vector<int64_t> least = leastBytes(sweep);
  for (size_t d = 0; d < bytes.size(); ++d) {
    bytes[d] = std::max(bytes[d], least[d] * sweep.deviceCount());
  }
  Search search(sweep);
  search.tryRecipe(alternatingUpTo(1, search.depth()), bytes);
  return search.finish().value_or(orderOf(sweep, alternating(sweep)));
}

}  // namespace meshwright::pipeline
