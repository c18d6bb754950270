#include "passes/rematerialize/fit_schedule.h"

#include <cmath>

#include "passes/pipeline/options.h"
#include "passes/rematerialize/trial.h"
#include "passes/units.h"

namespace meshwright {
namespace {

constexpr int kMostBudgets = 8;
constexpr double kSameRate = 1e-9;

class Choices {
 public:
  Choices(ModuleOp module, double limit) : module_(module), limit_(limit) {}

  /// Gives the bytes beyond the limit, or nothing if there is no such schedule.
  std::optional<double> consider(const plan::Pipeline& options) {
    const std::optional<Trial> trial =
        Trial::of(module_, [&](ModuleOp copy) { setPipeline(copy, options); });
    if (!trial) return std::nullopt;
    lastRate_ = trial->bubbleRate;
    const double excess = std::max(0.0, static_cast<double>(trial->mostBytes()) - limit_);
    if (!best_ || std::pair(excess, trial->bubbleRate + kSameRate) < std::pair(excess_, rate_)) {
      best_ = options;
      excess_ = excess;
      rate_ = trial->bubbleRate;
    }
    return excess;
  }

  /// Gives whether it fits, and is no worse than the last that was considered.
  bool applyBest() const {
    if (best_) setPipeline(module_, *best_);
    return best_ && excess_ == 0 && rate_ <= lastRate_ + kSameRate;
  }

 private:
  ModuleOp module_;
  double limit_;
  std::optional<plan::Pipeline> best_;
  double excess_ = 0;
  double rate_ = 0;
  double lastRate_ = 0;
};

}  // namespace

bool fitSchedule(ModuleOp module, const plan::Pipeline& options, double limit) {
  Choices choices(module, limit);
  // Bisects the scheduler's budget. Too small a one has no schedule, and too large a one no room.
  double low = 0;
  double high = std::numeric_limits<double>::infinity();
  plan::Pipeline tried = options;
  if (!tried.has_memory_gib()) tried.set_memory_gib(limit / kGib);
  for (int attempt = 0; attempt < kMostBudgets; ++attempt) {
    const std::optional<double> excess = choices.consider(tried);
    if (excess == 0.0 && attempt == 0) break;
    (excess.value_or(0) > 0 ? high : low) = tried.memory_gib();
    tried.set_memory_gib(std::isinf(high) ? 2 * low : (low + high) / 2);
  }
  for (const char* name : {"zb-h2", "zb-h1", "1f1b"}) {
    tried = options;
    tried.set_schedule(name);
    choices.consider(tried);
  }
  return choices.applyBest();
}

}  // namespace meshwright
