#include "passes/planner/search/repetition.h"

#include <algorithm>
#include <numeric>

namespace meshwright::planner {
namespace {

constexpr int kLongestPeriod = 4096;
/// Fewer products than this are cheap to search one by one.
constexpr int kFewestProducts = 8;

/// Each of the `length` positions from `begin` is like the one `period` further on.
struct Run {
  int begin = 0;
  int length = 0;
  int period = 0;
};

Run longestRun(std::span<const Symbol> sequence, int begin, int end) {
  Run best;
  const auto productsIn = [&](int from, int count) {
    return std::ranges::count_if(sequence.subspan(from, count), &Symbol::appliesWeight);
  };
  for (int period = 1; period <= std::min((end - begin) / 2, kLongestPeriod); ++period) {
    if (end - begin - period <= best.length) break;
    for (int first = begin, next = begin; next <= end - period; ++next) {
      if (next < end - period && sequence[next].kind == sequence[next + period].kind) continue;
      const Run run{first, next - first, period};
      first = next + 1;
      if (run.length < period || run.length <= best.length) continue;
      // Products are best split by columns and by rows in turn, so a period has them in pairs.
      const auto products = productsIn(run.begin, period);
      if (products % 2 == 1 || products == 0) continue;
      if (productsIn(run.begin, run.length + period) >= kFewestProducts) best = run;
    }
  }
  return best;
}

}  // namespace

std::vector<int> findRepetitions(std::span<const Symbol> sequence) {
  std::vector<int> originals(sequence.size());
  std::iota(originals.begin(), originals.end(), 0);
  std::vector<std::pair<int, int>> pending{{0, static_cast<int>(sequence.size())}};
  while (!pending.empty()) {
    const auto [begin, end] = pending.back();
    pending.pop_back();
    const Run run = longestRun(sequence, begin, end);
    if (run.length == 0) continue;
    for (int position = run.begin; position < run.begin + run.length; ++position) {
      originals[position + run.period] = originals[position];
    }
    pending.emplace_back(begin, run.begin);
    pending.emplace_back(run.begin + run.length + run.period, end);
  }
  return originals;
}

}  // namespace meshwright::planner
