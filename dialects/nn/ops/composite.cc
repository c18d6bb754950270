#include "dialects/nn/batching.h"
#include "dialects/nn/ops/attention.h"

namespace meshwright::nn {
// A derivative below rebuilds the forward values that it needs with the decomposition's own
// formulas. CSE then shares them, and the derivative stays differentiable.
namespace {

template <typename Op>
int64_t dimOf(Op op) {
  return static_cast<int64_t>(op.getDim());
}

Tensor spreadSum(Tensor x, ArrayRef<int64_t> dims) { return spread(sum(x, dims), x.shape(), dims); }

Tensor spreadMean(Tensor x, ArrayRef<int64_t> dims) {
  return spread(mean(x, dims), x.shape(), dims);
}

Tensor minusMax(Tensor x, int64_t dim) {
  return x - spread(reduce(Reduction::Max, x, dim), x.shape(), dim);
}

Tensor softmax(Tensor x, int64_t dim) { return x.builder().make<SoftmaxOp>(x.value(), dim); }

Tensor inverseRms(Tensor x, ArrayRef<int64_t> dims, const APFloat& epsilon) {
  return spread(apply<RsqrtOp>(mean(x * x, dims) + epsilon.convertToDouble()), x.shape(), dims);
}

template <typename Op>
Shape normalizedDims(Op op) {
  return range(dimOf(op), op.getType().getRank());
}

/// `values` where the token counts, and 0 elsewhere.
Tensor unlessIgnored(CrossEntropyOp op, Tensor values) {
  if (!op.getIgnore()) return values;
  Builder& builder = values.builder();
  const Tensor ignore = builder.fill(values.shape(), op.getIgnoreAttr());
  return select(equal(builder(op.getLabels()), ignore), 0, values);
}

Tensor isLabel(CrossEntropyOp op, Builder& builder) {
  const ArrayRef<int64_t> shape = shapeOf(op.getLogits());
  const int64_t last = rankOf(op.getLabels());
  const Tensor labels = builder.make<CheckIndexOp>(
      unlessIgnored(op, builder(op.getLabels())).value(), shape.back(),
      llvm::formatv("the {0} classes of a cross entropy", shape.back()).str());
  const Tensor classes = builder.iota(shape, last);
  return equal(classes, spread(labels, shape, last));
}

}  // namespace

Tensor softmaxPullback(Tensor y, Tensor g, int64_t dim) { return y * (g - spreadSum(g * y, dim)); }

LogicalResult SoftmaxOp::verify() { return verifyDims(*this, dimOf(*this), getInput()); }

Tensor SoftmaxOp::decompose(Builder& builder) {
  const int64_t dim = dimOf(*this);
  const Tensor exponential = apply<ExpOp>(minusMax(builder(getInput()), dim));
  return exponential * spread(1 / sum(exponential, dim), exponential.shape(), dim);
}

Tensor SoftmaxOp::pullback(unsigned /*operand*/, Tensor g) {
  return softmaxPullback(g.builder()(getResult()), g, dimOf(*this));
}

Tensor SoftmaxOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return batchAlongDim(*this, operands, lead);
}

LogicalResult LogSoftmaxOp::verify() { return verifyDims(*this, dimOf(*this), getInput()); }

Tensor LogSoftmaxOp::decompose(Builder& builder) {
  const int64_t dim = dimOf(*this);
  const Tensor shifted = minusMax(builder(getInput()), dim);
  return shifted - spread(apply<LogOp>(sum(apply<ExpOp>(shifted), dim)), shifted.shape(), dim);
}

Tensor LogSoftmaxOp::pullback(unsigned /*operand*/, Tensor g) {
  const Tensor total = spreadSum(g, dimOf(*this));
  return g - apply<ExpOp>(g.builder()(getResult())) * total;
}

Tensor LogSoftmaxOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return batchAlongDim(*this, operands, lead);
}

LogicalResult LayerNormOp::verify() { return verifyDims(*this, dimOf(*this), getInput()); }

bool LayerNormOp::countsAlong(int64_t dim) { return dim >= dimOf(*this); }

Tensor LayerNormOp::decompose(Builder& builder) {
  const Shape dims = normalizedDims(*this);
  const Tensor x = builder(getInput());
  const Tensor centered = x - spreadMean(x, dims);
  return centered * inverseRms(centered, dims, getEpsilon());
}

Tensor LayerNormOp::pullback(unsigned /*operand*/, Tensor g) {
  const Shape dims = normalizedDims(*this);
  const Tensor x = g.builder()(getInput());
  const Tensor y = g.builder()(getResult());
  const Tensor scale = inverseRms(x - spreadMean(x, dims), dims, getEpsilon());
  const Tensor centered = g - spreadMean(g, dims);
  return (centered - y * spreadMean(g * y, dims)) * scale;
}

Tensor LayerNormOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return batchAlongDim(*this, operands, lead);
}

LogicalResult RmsNormOp::verify() { return verifyDims(*this, dimOf(*this), getInput()); }

bool RmsNormOp::countsAlong(int64_t dim) { return dim >= dimOf(*this); }

Tensor RmsNormOp::decompose(Builder& builder) {
  const Tensor x = builder(getInput());
  return x * inverseRms(x, normalizedDims(*this), getEpsilon());
}

Tensor RmsNormOp::pullback(unsigned /*operand*/, Tensor g) {
  const Shape dims = normalizedDims(*this);
  const Tensor y = g.builder()(getResult());
  const Tensor scale = inverseRms(g.builder()(getInput()), dims, getEpsilon());
  return (g - y * spreadMean(g * y, dims)) * scale;
}

Tensor RmsNormOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return batchAlongDim(*this, operands, lead);
}

LogicalResult CrossEntropyOp::verify() {
  const ArrayRef<int64_t> logits = shapeOf(getLogits());
  if (logits.empty() || logits.drop_back() != shapeOf(getLabels())) {
    return emitOpError() << "needs a label per row of logits, but has " << listText(logits)
                         << " logits and " << listText(shapeOf(getLabels())) << " labels";
  }
  return verifyResultShape(*this, logits.drop_back());
}

Tensor CrossEntropyOp::decompose(Builder& builder) {
  const int64_t last = getType().getRank();
  const Tensor chosen = isLabel(*this, builder);
  const Tensor shifted = minusMax(builder(getLogits()), last);
  const Tensor normalizer = apply<LogOp>(sum(apply<ExpOp>(shifted), last));
  return unlessIgnored(*this, normalizer - sum(select(chosen, shifted, 0), last));
}

Tensor CrossEntropyOp::pullback(unsigned /*operand*/, Tensor g) {
  const Tensor probabilities = softmax(g.builder()(getLogits()), g.rank());
  const Tensor target = convert(isLabel(*this, g.builder()), g.elementType());
  const Tensor error = probabilities - target;
  return error * spread(unlessIgnored(*this, g), error.shape(), g.rank());
}

Tensor CrossEntropyOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return batchUnchanged(*this, operands, lead);
}

}  // namespace meshwright::nn
