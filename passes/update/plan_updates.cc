// Chooses for each parameter, by cost, how its gradient reaches the ranks and which of them update
// it. The gradient is reduced, or else made from gathered factors. Every rank updates the whole
// block, or else some rows of it, which they then gather.
#include "dialects/dist/bucket.h"
#include "dialects/nn/precision.h"
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/sharding/reshard_plan.h"
#include "passes/training/loss_scale.h"
#include "passes/update/factors.h"
#include "passes/update/rates.h"
#include "passes/update/small_gradients.h"
#include "passes/zero/options.h"

namespace meshwright {
namespace {

using dist::Sharding;
using update::Factors;

/// Uneven parts make more classes of ranks, of which a large group could have many.
constexpr int64_t kLargestUnevenGroup = 4;
/// What the launches for a norm of factors cost, and reducing their results, in latencies.
constexpr double kLatenciesOfNorm = 4;

/// `block` with its outermost rows dealt out over `axes` too, so that each part is contiguous.
std::optional<Sharding> rowsOver(Sharding block, const dist::Axes& axes) {
  const ArrayRef<int64_t> mesh = block.mesh.getSizes();
  const int64_t ranks = dist::extentOf(mesh, axes);
  for (auto [layout, size] : llvm::zip_equal(block.dims, block.shape)) {
    if (dist::largestLocalSize(layout, size) == 1) continue;
    if (layout.size() > 1) break;
    const dist::Factor held = layout.empty() ? dist::Factor{size, {}, {size}} : layout[0];
    dist::Factor dealt{size, held.axes};
    llvm::append_range(dealt.axes, axes);
    for (const int64_t rows : held.blocks) {
      if (rows < ranks || (rows % ranks != 0 && ranks > kLargestUnevenGroup)) return std::nullopt;
      llvm::append_range(dealt.blocks, dist::defaultBlocks(rows, ranks));
    }
    layout = dist::canonicalLayout(mesh, dealt);
    return block;
  }
  return std::nullopt;
}

double blockOf(const Sharding& sharding) {
  return static_cast<double>(sharding.largestLocalElements());
}

/// In seconds, for one parameter whose gradient is a partial sum.
class Costs {
 public:
  Costs(const update::Rates& rates, const plan::Optimizer& optimizer, nn::GradientOp op)
      : rates_(rates), own_(dist::shardingOf(op.getParameter())) {
    const Sharding gradient = dist::shardingOf(op.getValue());
    ranks_ = static_cast<double>(dist::extentOf(own_.mesh.getSizes(), gradient.partial));
    width_ = static_cast<double>(byteWidthOf(typeOf(op.getValue()).getElementType()));
    auto storage = op.getParameter().getDefiningOp()->getAttrOfType<TypeAttr>(nn::kStorageAttr);
    storedWidth_ = storage ? static_cast<double>(byteWidthOf(storage.getValue())) : width_;
    const int sgdStates = optimizer.sgd().momentum() == 0 ? 0 : 1;
    // The gradient is read, and the weight and each of its states are read and written.
    passes_ = 3 + (2 * (optimizer.has_sgd() ? sgdStates : 2));
  }

  /// Of updating `part`, and of bringing the new weights to all.
  double update(const Sharding& part) const {
    const double work = blockOf(part) * passes_ * width_ / rates_.memory;
    if (part == own_) return work;
    return work + rates_.latency + (othersShare() * storedWidth_ / rates_.link);
  }

  /// A small all-reduce shares its latency with others.
  double reduction(const Sharding& part) const {
    const double scatter = rates_.exposed * othersShare() * width_ / rates_.link;
    return part == own_ ? 2 * scatter + (isSmall() ? 0 : rates_.latency) : scatter + rates_.latency;
  }
  bool isSmall() const { return blockOf(own_) * width_ / rates_.link < rates_.latency; }

  /// With the products that a rank does beyond its share.
  double gathering(const Factors& factors, const Sharding& part) const {
    const double more = blockOf(part) - (blockOf(own_) / ranks_);
    double seconds = 2 * more * static_cast<double>(factors.depth()) / rates_.arithmetic;
    for (auto [factor, needed] :
         llvm::zip_equal(factors.product()->getOperands(), factors.neededFor(part))) {
      const auto moved = static_cast<double>(reshardCost(dist::shardingOf(factor), needed));
      // Its product follows at once, so nothing hides it.
      if (moved > 0) seconds += rates_.latency + (moved * width_ / rates_.link);
    }
    return seconds;
  }

 private:
  double othersShare() const { return blockOf(own_) * (ranks_ - 1) / ranks_; }

  const update::Rates& rates_;
  Sharding own_;
  double ranks_;
  double width_;
  double storedWidth_;
  double passes_;
};

class UpdatePlanner {
 public:
  UpdatePlanner(const update::Rates& rates, const plan::Optimizer& optimizer, bool staysPlain)
      : rates_(rates), optimizer_(optimizer), staysPlain_(staysPlain) {}

  void choose(nn::GradientOp op) {
    const Sharding own = dist::shardingOf(op.getParameter());
    const Sharding gradient = dist::shardingOf(op.getValue());
    if (gradient.partial.empty() || gradient.reduction != nn::Reduction::Sum ||
        gradient.reduced() != own || elementsIn(own.shape) == 0) {
      return;
    }
    const Costs costs(rates_, optimizer_, op);
    const std::optional<Factors> factors = Factors::of(op.getValue());
    Choice best{own, false, costs.reduction(own) + costs.update(own)};
    const auto consider = [&](const Sharding& part) {
      const auto offer = [&](bool gathers, double seconds) {
        if (seconds < best.seconds) best = {part, gathers, seconds};
      };
      offer(false, costs.reduction(part) + costs.update(part));
      if (factors) offer(true, costs.gathering(*factors, part) + costs.update(part));
    };
    if (!staysPlain_) {
      consider(own);
      if (const std::optional<Sharding> rows = rowsOver(own, gradient.partial)) consider(*rows);
    }
    if (best.gathersFactors) factors->gatherFor(best.part);
    if (best.part != own) {
      op.getParameter().getDefiningOp()->setAttr(dist::kPartAttr, best.part.attr());
    } else if (!best.gathersFactors && costs.isSmall() && op.getValue().hasOneUse()) {
      small_.push_back(op);
    }
  }

  /// A gradient whose norm comes from its factors need not exist before its update.
  void chooseNorm(nn::GradientOp op) const {
    const std::optional<Factors> factors = Factors::of(op.getValue());
    const Sharding gradient = dist::shardingOf(op.getValue());
    if (!factors || !gradient.partial.empty()) return;
    const auto [lhs, rhs] = factors->neededFor(gradient);
    const auto depth = static_cast<double>(factors->depth());
    const auto width = static_cast<double>(byteWidthOf(typeOf(op.getValue()).getElementType()));
    // Float64 runs at half the rate. Taken from the gradient, the norm has it written and read.
    const double elements = blockOf(lhs) + blockOf(rhs);
    const double seconds =
        (4 * depth * elements / rates_.arithmetic) + (elements * width / rates_.memory);
    if (seconds + (kLatenciesOfNorm * rates_.latency) <
        2 * blockOf(gradient) * width / rates_.memory) {
      factors->product()->setAttr(update::kNormOfFactorsAttr, UnitAttr::get(op.getContext()));
    }
  }

  void finish() const { update::reduceTogether(small_); }

 private:
  struct Choice {
    Sharding part;
    bool gathersFactors = false;
    double seconds = 0;
  };

  const update::Rates& rates_;
  const plan::Optimizer& optimizer_;
  bool staysPlain_;
  SmallVector<nn::GradientOp> small_;
};

}  // namespace

LogicalResult planUpdates(ModuleOp module) {
  Block* body = modelBody(module);
  const FailureOr<update::Rates> rates = update::Rates::of(module);
  if (!body || failed(rates)) return failure();
  auto requests = body->getOps<nn::MinimizeOp>();
  if (requests.empty()) return success();
  const FailureOr<plan::Optimizer> optimizer = optimizerOf(*requests.begin());
  if (failed(optimizer)) return failure();
  if (failed(verifyPropagated(*body))) return failure();
  // Under a loss scale, the norm must also tell whether the gradient itself has overflowed.
  const bool onlyClips = optimizer->has_clip_norm() && !lossScaleOf(*body, *optimizer);
  UpdatePlanner planner(*rates, *optimizer, /*staysPlain=*/module->hasAttr(kZeroAttr));
  for (nn::GradientOp op : body->getOps<nn::GradientOp>()) {
    planner.choose(op);
    if (onlyClips) planner.chooseNorm(op);
  }
  planner.finish();
  return success();
}

}  // namespace meshwright
