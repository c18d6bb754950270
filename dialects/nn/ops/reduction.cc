#include "dialects/nn/batching.h"

namespace meshwright::nn {

Index reducedElement(IndexSpace& space, ReduceOp op, const Index& kept, const Index& along) {
  const ArrayRef<int64_t> shape = shapeOf(op.getInput());
  const Shape strides = Strides::rowMajor(shape).strides;
  const auto offsetOf = [&](const Index& flat, ArrayRef<int64_t> dims) {
    return space.throughView(flat, pick(shape, dims), {0, pick(strides, dims)});
  };
  return offsetOf(kept, otherDims(std::ssize(shape), op.getDims())) + offsetOf(along, op.getDims());
}

LogicalResult ReduceOp::verify() {
  if (getKind() == Reduction::Avg) return emitOpError("has no avg; divide a sum by the count");
  if (failed(verifyDims(*this, getDims(), getInput()))) return failure();
  return verifyResultShape(*this,
                           pick(shapeOf(getInput()), otherDims(rankOf(getInput()), getDims())));
}

FactorRule ReduceOp::getFactorRule() {
  const int64_t rank = rankOf(getInput());
  FactorRule rule = FactorRule::labelled(*this, {range(0, rank), otherDims(rank, getDims())});
  rule.reduction = getKind();
  if (getKind() == Reduction::Sum) rule.linearSets = {{0}};
  return rule;
}

Tensor ReduceOp::pullback(unsigned /*operand*/, Tensor g) {
  const Tensor x = g.builder()(getInput());
  const auto back = [&](Tensor reduced) { return spread(reduced, x.shape(), getDims()); };
  if (getKind() == Reduction::Sum) return back(g);
  if (getKind() == Reduction::Prod) {
    // The product of the other elements, found without dividing by a zero.
    const Tensor isZero = equal(x, 0);
    const Tensor nonzero = select(isZero, 1, x);
    const Tensor zeros = convert(isZero, x.elementType());
    const Tensor otherZeros = back(sum(zeros, getDims())) - zeros;
    // One or two other zeros stay factors, so that the next two derivatives see them.
    const auto overOthers = [&](Tensor terms) { return back(sum(terms, getDims())) - terms; };
    const Tensor zeroValues = select(isZero, x, 0);
    const Tensor one = overOthers(zeroValues);
    const Tensor two = (one * one - overOthers(zeroValues * zeroValues)) * 0.5;
    const Tensor few = select(equal(otherZeros, 1), one, select(equal(otherZeros, 2), two, 0));
    const Tensor others = back(g * reduce(Reduction::Prod, nonzero, getDims())) / nonzero;
    return others * select(equal(otherZeros, 0), 1, few);
  }
  const Tensor chosen = convert(equal(x, back(g.builder()(getResult()))), x.elementType());
  return chosen * back(g / sum(chosen, getDims()));
}

Tensor ReduceOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return reduce(getKind(), operands[0], shifted(getDims(), lead));
}

Value ReduceOp::simplify(Builder& builder) {
  const int64_t count = elementsIn(getInput());
  if (count == 0) {
    return builder.fill(getType().getShape(), identityOf(getKind(), getType().getElementType()));
  }
  // Until the model is partitioned, a dimension of size 1 may lie on one rank of several.
  if (count != getType().getNumElements() || isa<func::FuncOp>((*this)->getParentOp()))
    return nullptr;
  return reshape(builder(getInput()), getType().getShape());
}

LogicalResult CumsumOp::verify() {
  return verifyDims(*this, static_cast<int64_t>(getDim()), getInput());
}

FactorRule CumsumOp::getFactorRule() {
  return FactorRule::elementwise(*this, static_cast<int64_t>(getDim())).linearIn({{0}});
}

Tensor CumsumOp::pullback(unsigned /*operand*/, Tensor g) {
  const auto dim = static_cast<int64_t>(getDim());
  return reverse(cumsum(reverse(g, dim), dim), dim);
}

Tensor CumsumOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return batchAlongDim(*this, operands, lead);
}

}  // namespace meshwright::nn
