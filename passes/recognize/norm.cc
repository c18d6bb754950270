#include "passes/recognize/patterns.h"

namespace meshwright::nn {
namespace {

/// Whether two values come from the same ops. CSE keeps apart those whose names differ.
bool isSame(Value a, Value b, int depth = 8) {
  if (a == b) return true;
  Operation* first = a.getDefiningOp();
  Operation* second = b.getDefiningOp();
  if (depth == 0 || !first || !second || first->getName() != second->getName() ||
      a.getType() != b.getType() || !isa<Shardable>(first) || !isPure(first) ||
      first->getPropertiesAsAttribute() != second->getPropertiesAsAttribute()) {
    return false;
  }
  return std::ranges::equal(llvm::to_vector(first->getOperands()),
                            llvm::to_vector(second->getOperands()),
                            [&](Value x, Value y) { return isSame(x, y, depth - 1); });
}

// A statistic has an element per row. Its reshapes keep the rows' order, so they are skipped.
Value withoutReshapes(Value statistic) {
  while (auto op = statistic.getDefiningOp<ReshapeOp>()) statistic = op.getInput();
  return statistic;
}

template <typename Op>
Op statisticFrom(Value statistic) {
  return withoutReshapes(statistic).getDefiningOp<Op>();
}

/// A statistic, repeated along the dimensions from `dim` on.
struct Spread {
  Value statistic;
  int64_t dim;
};

std::optional<Spread> matchSpread(Value tensor) {
  auto op = tensor.getDefiningOp<BroadcastOp>();
  if (!op) return std::nullopt;
  const int64_t dim = rankOf(op.getInput());
  if (dim == rankOf(tensor) || op.getDims() != ArrayRef(range(0, dim))) return std::nullopt;
  return Spread{op.getInput(), dim};
}

/// The tensor of `shape` of which `statistic` is the mean from `dim` on.
Value matchMean(Value statistic, ArrayRef<int64_t> shape, int64_t dim) {
  const Scaled scaled = withoutScale(withoutReshapes(statistic));
  auto total = statisticFrom<ReduceOp>(scaled.tensor);
  const bool matches =
      total && total.getKind() == Reduction::Sum && shapeOf(total.getInput()) == shape &&
      total.getDims() == ArrayRef(range(dim, std::ssize(shape))) &&
      isClose(scaled.factor, 1 / static_cast<double>(elementsIn(shape.drop_front(dim))), statistic);
  return matches ? total.getInput() : nullptr;
}

Value matchRoot(Value statistic) {
  auto root = statisticFrom<SqrtOp>(statistic);
  return root ? root.getInput() : nullptr;
}

Value matchInverseRoot(Value statistic) {
  if (auto root = statisticFrom<RsqrtOp>(statistic)) return root.getInput();
  auto inverse = statisticFrom<DivOp>(statistic);
  return inverse && isFilledWith(inverse.getLhs(), 1) ? matchRoot(inverse.getRhs()) : nullptr;
}

/// The epsilon, if `statistic` is mean(x * x) + epsilon.
std::optional<double> matchMeanSquare(Value statistic, Value x, int64_t dim) {
  auto sum = statisticFrom<AddOp>(statistic);
  if (!sum) return std::nullopt;
  const int side = fillOf(sum.getLhs()) ? 0 : 1;
  const Value averaged = matchMean(sum->getOperand(1 - side), shapeOf(x), dim);
  auto square = averaged ? averaged.getDefiningOp<MulOp>() : nullptr;
  if (!square || !isSame(square.getLhs(), x) || !isSame(square.getRhs(), x)) return std::nullopt;
  return fillOf(sum->getOperand(side));
}

}  // namespace

Value recognizeRmsNorm(Operation* op, Builder& builder) {
  for (int side : {1, 0}) {
    const Value x = op->getOperand(1 - side);
    const std::optional<Spread> spread = matchSpread(op->getOperand(side));
    if (!spread || (isa<DivOp>(op) && side == 0)) continue;
    const Value radicand =
        isa<DivOp>(op) ? matchRoot(spread->statistic) : matchInverseRoot(spread->statistic);
    if (const auto epsilon = radicand ? matchMeanSquare(radicand, x, spread->dim) : std::nullopt) {
      return builder.make<RmsNormOp>(x, spread->dim, APFloat(*epsilon));
    }
  }
  return nullptr;
}

// A layer norm is the RMS norm of what is left when the mean is taken away.
Value recognizeLayerNorm(RmsNormOp op, Builder& builder) {
  auto centered = op.getInput().getDefiningOp<SubOp>();
  const std::optional<Spread> spread = centered ? matchSpread(centered.getRhs()) : std::nullopt;
  if (!spread || std::cmp_not_equal(spread->dim, op.getDim())) return nullptr;
  const Value x = centered.getLhs();
  const Value averaged = matchMean(spread->statistic, shapeOf(x), spread->dim);
  if (!averaged || !isSame(averaged, x)) return nullptr;
  return builder.make<LayerNormOp>(x, spread->dim, op.getEpsilon());
}

}  // namespace meshwright::nn
