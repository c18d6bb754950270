#include "dialects/nn/ops/attention.h"

#include "dialects/nn/batching.h"

namespace meshwright::nn {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

Tensor onlyKept(Tensor weights, Value kept) {
  return kept ? select(weights.builder()(kept), weights, 0) : weights;
}

template <typename Op>
LogicalResult verifyOperands(Op op) {
  const ArrayRef<int64_t> query = shapeOf(op.getQuery());
  if (query.size() < 2 || rankOf(op.getValue()) < 2) {
    return op.emitOpError("needs operands of at least two dimensions");
  }
  const Attention attention = Attention::of(op);
  const auto holds = [](Value mask, Type element) {
    return !mask || typeOf(mask).getElementType() == element;
  };
  if (attention.masks().size() != op.getMasks().size() ||
      !holds(attention.mask, op.getType().getElementType()) ||
      !holds(attention.kept, IntegerType::get(op.getContext(), 1))) {
    return op.emitOpError("takes at most two masks: one of the query's type, then one of i1");
  }
  const auto batched = [&](int64_t rows, int64_t columns) {
    return joined(query.drop_back(2), {rows, columns});
  };
  const int64_t queries = query.drop_back().back();
  const int64_t keys = shapeOf(op.getValue()).drop_back().back();
  const int64_t features = shapeOf(op.getValue()).back();
  SmallVector<Shape> expected{Shape(query), batched(keys, query.back()), batched(keys, features)};
  expected.resize(op->getNumOperands() - op.getMasks().size(), batched(queries, features));
  expected.resize(op->getNumOperands(), batched(queries, keys));
  for (auto [position, operand] : llvm::enumerate(op->getOperands())) {
    if (shapeOf(operand) != ArrayRef(expected[position])) {
      return op.emitOpError() << "needs operand " << position << " to have shape "
                              << listText(expected[position]) << ", not "
                              << listText(shapeOf(operand));
    }
  }
  return success();
}

template <typename Op>
LogicalResult verifyForward(Op op) {
  if (failed(verifyOperands(op))) return failure();
  return verifyResultShape(op, Attention::of(op).resultType().getShape());
}

/// Only the batch splits, and perhaps the queries. `countsKeys` says whether the result has a row
/// per key.
FactorRule attentionRule(Operation* op, bool splitsQueries, bool countsKeys) {
  const int64_t batch = rankOf(op->getResult(0)) - 2;
  const Shape byKeys = joined(range(0, batch), {FactorRule::kWhole, FactorRule::kWhole});
  Shape byQueries = byKeys;
  if (splitsQueries) byQueries[batch] = batch;
  SmallVector<Shape> labels(op->getNumOperands(), byQueries);
  labels[1] = labels[2] = byKeys;
  labels.push_back(countsKeys ? byKeys : byQueries);
  return FactorRule::labelled(op, labels);
}

double keyCountOf(const Attention& attention) {
  return static_cast<double>(shapeOf(attention.key).drop_back().back());
}

/// Of so many products over the keys' features, and over the values'. As is usual for this measure,
/// masked scores count, and those that are computed again do not.
double attentionFlops(const Attention& attention, double byFeatures, double byValueFeatures) {
  const auto queries = static_cast<double>(elementsIn(shapeOf(attention.query).drop_back()));
  return 2 * queries * keyCountOf(attention) *
         ((byFeatures * static_cast<double>(shapeOf(attention.query).back())) +
          (byValueFeatures * static_cast<double>(shapeOf(attention.value).back())));
}

/// What one product takes in tiles, which skip most of what a causal mask hides.
double tiledProductFlops(const Attention& attention, int64_t queryElements) {
  return static_cast<double>(queryElements) * keyCountOf(attention) * (attention.causal ? 1 : 2);
}

}  // namespace

Tensor batchedDot(StringRef lhs, StringRef rhs, StringRef result, Tensor a, Tensor b) {
  const std::string batch = equationLetters(a.rank() - 2);
  return dot((batch + lhs + "," + batch + rhs + "->" + batch + result).str(), a, b);
}

SmallVector<Value, 2> Attention::masks() const {
  SmallVector<Value, 2> present{mask, kept};
  llvm::erase(present, Value());
  return present;
}

RankedTensorType Attention::resultType() const {
  return typeOf(query).clone(joined(shapeOf(query).drop_back(), shapeOf(value).back()));
}

Tensor Attention::weights(Builder& builder) const {
  Tensor scores = batchedDot("wy", "xy", "wx", builder(query), builder(key)) * scale;
  if (mask) scores = scores + builder(mask);
  const int64_t last = scores.rank() - 1;
  if (causal) {
    const ArrayRef<int64_t> square = scores.shape().take_back(2);
    const Tensor row = builder.iota(square, 0);
    const Tensor visible = builder.iota(square, 1) <= row;
    scores = select(broadcastTo(visible, scores.shape()), scores, kHidden);
  }
  const auto softmax = [&](Tensor x) { return builder.make<SoftmaxOp>(x.value(), last); };
  if (!zeroNans) return softmax(scores);
  // A blind row must not reach the softmax, whose derivatives would spread its NaNs.
  const Tensor best = reduce(Reduction::Max, scores, last);
  const Tensor isBlind = spread(equal(best, kHidden), scores.shape(), last);
  return select(isBlind, 0, softmax(select(isBlind, 0, scores)));
}

Tensor Attention::definition(Builder& builder) const {
  return batchedDot("wx", "xz", "wz", onlyKept(weights(builder), kept), builder(value));
}

// It rebuilds the weights with the definition's own formulas. CSE then shares them, and the
// derivative stays differentiable.
Tensor Attention::pullback(unsigned operand, Tensor g) const {
  Builder& builder = g.builder();
  const Tensor all = weights(builder);
  if (operand == 2) return batchedDot("wx", "wz", "xz", onlyKept(all, kept), g);
  const Tensor ofWeights = onlyKept(batchedDot("wz", "xz", "wx", g, builder(value)), kept);
  const Tensor ofScores = softmaxPullback(all, ofWeights, g.rank() - 1);
  if (operand == 3) return ofScores;
  const Tensor scaled = ofScores * scale;
  if (operand == 0) return batchedDot("wx", "xy", "wy", scaled, builder(key));
  return batchedDot("wx", "wy", "xy", scaled, builder(query));
}

LogicalResult AttentionOp::verify() { return verifyForward(*this); }

Tensor AttentionOp::decompose(Builder& builder) { return Attention::of(*this).definition(builder); }

FactorRule AttentionOp::getOuterRule() {
  return attentionRule(*this, /*splitsQueries=*/true, /*countsKeys=*/false);
}

double AttentionOp::getFlops() { return attentionFlops(Attention::of(*this), 1, 1); }

double AttentionOp::estimateFlops(ArrayRef<int64_t> elements) {
  return 2 * tiledProductFlops(Attention::of(*this), elements[0]);
}

Tensor AttentionOp::pullback(unsigned operand, Tensor g) {
  return Attention::of(*this).pullback(operand, g);
}

Tensor AttentionOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return batchUnchanged(*this, operands, lead);
}

LogicalResult TiledAttentionOp::verify() { return verifyForward(*this); }

// Causal queries stay whole, because their positions matter.
FactorRule TiledAttentionOp::getFactorRule() {
  return attentionRule(*this, /*splitsQueries=*/!getCausal(), /*countsKeys=*/false);
}

double TiledAttentionOp::getFlops() { return attentionFlops(Attention::of(*this), 1, 1); }

double TiledAttentionOp::estimateFlops(ArrayRef<int64_t> elements) {
  return 2 * tiledProductFlops(Attention::of(*this), elements[0]);
}

Tensor TiledAttentionOp::pullback(unsigned operand, Tensor g) {
  const Attention attention = Attention::of(*this);
  if (operand > 2) return attention.pullback(operand, g);
  return attention.build<TiledAttentionGradOp>(g.builder(), typeOf(getOperand(operand)),
                                               getResult(), g.value(), uint64_t{operand});
}

LogicalResult TiledAttentionGradOp::verify() {
  if (getPosition() > 2) return emitOpError("needs the position 0, 1 or 2");
  if (failed(verifyOperands(*this))) return failure();
  return verifyResultShape(*this, shapeOf(getOperand(getPosition())));
}

FactorRule TiledAttentionGradOp::getFactorRule() {
  return attentionRule(*this, /*splitsQueries=*/!getCausal(), /*countsKeys=*/getPosition() > 0);
}

// The query's and the key's gradients share the product that gives the scores' gradient.
double TiledAttentionGradOp::getFlops() {
  const bool isValues = getPosition() == 2;
  return attentionFlops(Attention::of(*this), isValues ? 0 : 1, isValues ? 1 : 0.5);
}

// The three gradients share five products.
double TiledAttentionGradOp::estimateFlops(ArrayRef<int64_t> elements) {
  return 5.0 / 3 * tiledProductFlops(Attention::of(*this), elements[0]);
}

}  // namespace meshwright::nn
