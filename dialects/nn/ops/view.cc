#include <numeric>

#include "dialects/nn/ops.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace meshwright::nn {
namespace {

/// Checks that `starts + i * steps` stays inside `outer` for every index i of `inner`.
LogicalResult verifyWindow(Operation* op, ArrayRef<int64_t> inner, ArrayRef<int64_t> outer,
                           ArrayRef<int64_t> starts, ArrayRef<int64_t> steps) {
  if (!llvm::all_equal({inner.size(), outer.size(), starts.size(), steps.size()})) {
    return op->emitOpError("needs a start and a step for each dimension, and keeps the rank");
  }
  for (auto [dim, size, bound, start, step] : llvm::enumerate(inner, outer, starts, steps)) {
    int64_t last = 0;
    const bool overflows =
        llvm::MulOverflow(size - 1, step, last) != 0 || llvm::AddOverflow(last, start, last) != 0;
    const bool leaves = overflows || std::min(start, last) < 0 || std::max(start, last) >= bound;
    if (step == 0 || (size > 0 && leaves)) {
      return op->emitOpError() << "cannot fit " << size << " indices from " << start << " by "
                               << step << " in dimension " << dim << ", of size " << bound;
    }
  }
  return success();
}

/// The dimensions that a slice or a pad does not pass through as they are.
template <typename Op>
Shape changedDims(Op op) {
  Shape dims;
  for (auto [dim, from, to, step] :
       llvm::enumerate(shapeOf(op.getInput()), op.getType().getShape(), op.getSteps())) {
    if (from != to || step != 1) dims.push_back(static_cast<int64_t>(dim));
  }
  return dims;
}

/// Walks the dimensions of one side of a reshape, taking factors off their outer ends.
class FactorCursor {
 public:
  explicit FactorCursor(ArrayRef<int64_t> shape) : left_(shape), dims_(shape.size()) {}

  /// What is left of the current dimension; 1 at the end.
  int64_t next() {
    while (dim_ < left_.size() && left_[dim_] == 1) ++dim_;
    return dim_ < left_.size() ? left_[dim_] : 1;
  }
  void take(FactorRule& rule, int factor) {
    dims_[dim_].push_back(factor);
    left_[dim_] /= rule.factors[factor].size;
  }
  int64_t takeRestWhole(FactorRule& rule) {
    const int64_t size = next();
    rule.factors.push_back({size, FactorRule::Kind::Whole});
    take(rule, static_cast<int>(rule.factors.size()) - 1);
    return size;
  }
  const SmallVector<FactorRule::Dim>& dims() const { return dims_; }

 private:
  Shape left_;
  SmallVector<FactorRule::Dim> dims_;
  size_t dim_ = 0;
};

}  // namespace

LogicalResult ReshapeOp::verify() {
  if (elementsIn(getInput()) == getType().getNumElements()) return success();
  return emitOpError() << "cannot turn " << elementsIn(getInput()) << " elements into "
                       << getType().getNumElements();
}

FactorRule ReshapeOp::getFactorRule() {
  FactorRule rule;
  FactorCursor from(shapeOf(getInput()));
  FactorCursor to(getType().getShape());
  while (getType().getNumElements() > 0 && from.next() > 1) {
    if (const int64_t common = std::gcd(from.next(), to.next()); common > 1) {
      const int factor = static_cast<int>(rule.factors.size());
      rule.factors.push_back({common});
      from.take(rule, factor);
      to.take(rule, factor);
      continue;
    }
    // The sides share nothing until their boundaries meet again.
    int64_t fromSize = from.takeRestWhole(rule);
    int64_t toSize = to.takeRestWhole(rule);
    while (fromSize != toSize) {
      if (fromSize < toSize) {
        fromSize *= from.takeRestWhole(rule);
      } else {
        toSize *= to.takeRestWhole(rule);
      }
    }
  }
  rule.tensors = {from.dims(), to.dims()};
  return std::move(rule).linearIn({{0}});
}

Tensor ReshapeOp::pullback(unsigned /*operand*/, Tensor g) {
  return reshape(g, shapeOf(getInput()));
}

Value ReshapeOp::simplify(Builder& builder) {
  auto inner = getInput().getDefiningOp<ReshapeOp>();
  if (inner) return reshape(builder(inner.getInput()), getType().getShape());
  return getInput().getType() == getType() ? getInput() : nullptr;
}

Strides ReshapeOp::getStrides() { return Strides::rowMajor(getType().getShape()); }

LogicalResult TransposeOp::verify() {
  if (!std::ranges::is_permutation(getPermutation(), range(0, rankOf(getInput())))) {
    return emitOpError() << "needs a permutation of " << rankOf(getInput())
                         << " dimensions, but has " << listText(getPermutation());
  }
  return verifyResultShape(*this, pick(shapeOf(getInput()), getPermutation()));
}

FactorRule TransposeOp::getFactorRule() {
  return FactorRule::labelled(*this, {range(0, rankOf(getInput())), Shape(getPermutation())})
      .linearIn({{0}});
}

Tensor TransposeOp::pullback(unsigned /*operand*/, Tensor g) {
  return transpose(g, invertPermutationVector(getPermutation()));
}

Value TransposeOp::simplify(Builder& builder) {
  if (llvm::is_sorted(getPermutation())) return getInput();
  if (auto inner = getInput().getDefiningOp<TransposeOp>()) {
    return transpose(builder(inner.getInput()), pick(inner.getPermutation(), getPermutation()));
  }
  if (auto product = getInput().getDefiningOp<DotOp>(); product && product->hasOneUse()) {
    auto [lhs, rhs, result] = product.getTerms();
    std::string equation = (lhs + "," + rhs + "->").str();
    for (int64_t dim : getPermutation()) equation += result[dim];
    builder.setInsertionPoint(product);
    builder.setLoc(product.getLoc());
    return dot(equation, builder(product.getLhs()), builder(product.getRhs()));
  }
  return nullptr;
}

Strides TransposeOp::getStrides() {
  return {0, pick(Strides::rowMajor(shapeOf(getInput())).strides, getPermutation())};
}

LogicalResult BroadcastOp::verify() {
  if (failed(verifyDims(*this, getDims(), getResult()))) return failure();
  const Shape kept = pick(getType().getShape(), getDims());
  if (shapeOf(getInput()) == ArrayRef(kept)) return success();
  return emitOpError() << "keeps dimensions of sizes " << listText(kept) << ", but its input has "
                       << listText(shapeOf(getInput()));
}

FactorRule BroadcastOp::getFactorRule() {
  return FactorRule::labelled(*this, {Shape(getDims()), range(0, getType().getRank())})
      .linearIn({{0}});
}

Tensor BroadcastOp::pullback(unsigned /*operand*/, Tensor g) {
  return sum(g, otherDims(g.rank(), getDims()));
}

Value BroadcastOp::simplify(Builder& builder) {
  if (auto inner = getInput().getDefiningOp<BroadcastOp>()) {
    return broadcast(builder(inner.getInput()), getType().getShape(),
                     pick(getDims(), inner.getDims()));
  }
  return getInput().getType() == getType() ? getInput() : nullptr;
}

Strides BroadcastOp::getStrides() {
  Strides view{0, Shape(getType().getRank(), 0)};
  const Strides source = Strides::rowMajor(shapeOf(getInput()));
  for (auto [dim, stride] : llvm::zip_equal(getDims(), source.strides)) view.strides[dim] = stride;
  return view;
}

LogicalResult SliceOp::verify() {
  return verifyWindow(*this, getType().getShape(), shapeOf(getInput()), getStarts(), getSteps());
}

FactorRule SliceOp::getFactorRule() {
  return FactorRule::elementwise(*this, changedDims(*this)).linearIn({{0}});
}

Tensor SliceOp::pullback(unsigned /*operand*/, Tensor g) {
  return pad(g, shapeOf(getInput()), getStarts(), getSteps());
}

Value SliceOp::simplify(Builder& /*builder*/) {
  return changedDims(*this).empty() ? getInput() : nullptr;
}

Strides SliceOp::getStrides() {
  Strides view = Strides::rowMajor(shapeOf(getInput()));
  for (auto [stride, start, step] : llvm::zip_equal(view.strides, getStarts(), getSteps())) {
    view.offset += start * stride;
    stride *= step;
  }
  return view;
}

LogicalResult PadOp::verify() {
  return verifyWindow(*this, shapeOf(getInput()), getType().getShape(), getStarts(), getSteps());
}

FactorRule PadOp::getFactorRule() {
  return FactorRule::elementwise(*this, changedDims(*this)).linearIn({{0}});
}

Tensor PadOp::pullback(unsigned /*operand*/, Tensor g) {
  return slice(g, shapeOf(getInput()), getStarts(), getSteps());
}

Value PadOp::simplify(Builder& builder) {
  if (elementsIn(getInput()) == 0) return builder.fill(getType(), 0);
  return changedDims(*this).empty() ? getInput() : nullptr;
}

Lanes PadOp::emitElement(ElementEmitter& emitter, ArrayRef<Index> coordinates) {
  const ArrayRef<int64_t> shape = shapeOf(getInput());
  SmallVector<Index> source(coordinates);
  Lanes inside;
  for (int64_t dim : changedDims(*this)) {
    const int64_t step = getSteps()[dim];
    const Index distance = (coordinates[dim] + -getStarts()[dim]) * (step < 0 ? -1 : 1);
    auto [quotient, remainder] = emitter.space().divide(distance, std::abs(step));
    const Lanes position = emitter.valueOf(quotient);
    inside = inside & (position >= 0) & (position < emitter.integer(shape[dim])) &
             equal(emitter.valueOf(remainder), 0);
    source[dim] = quotient;
  }
  return emitter.load(getInput(), linearize(source, shape), inside);
}

LogicalResult ConcatOp::verify() {
  const auto dim = static_cast<int64_t>(getDim());
  if (failed(verifyDims(*this, dim, getResult()))) return failure();
  Shape shape(getType().getShape());
  int64_t total = 0;
  for (Value input : getInputs()) {
    if (rankOf(input) == getType().getRank()) shape[dim] = shapeOf(input)[dim];
    if (shapeOf(input) != ArrayRef(shape)) {
      return emitOpError() << "has an input of shape " << listText(shapeOf(input))
                           << ", which differs from the result outside dimension " << dim;
    }
    total += shape[dim];
  }
  shape[dim] = total;
  return verifyResultShape(*this, shape);
}

FactorRule ConcatOp::getFactorRule() {
  return FactorRule::elementwise(*this, static_cast<int64_t>(getDim()))
      .linearIn(llvm::to_vector<2>(llvm::seq<unsigned>(getNumOperands())));
}

Tensor ConcatOp::pullback(unsigned operand, Tensor g) {
  const auto dim = static_cast<int64_t>(getDim());
  int64_t start = 0;
  for (Value input : getInputs().take_front(operand)) start += shapeOf(input)[dim];
  return sliceDim(g, dim, start, shapeOf(getOperand(operand))[dim]);
}

Value ConcatOp::simplify(Builder& builder) {
  SmallVector<Tensor> parts;
  for (Value input : getInputs()) {
    if (elementsIn(input) > 0) parts.push_back(builder(input));
  }
  if (parts.size() == 1) return parts[0];
  if (parts.size() == getNumOperands()) return nullptr;
  return concat(parts, static_cast<int64_t>(getDim()));
}

Lanes ConcatOp::emitElement(ElementEmitter& emitter, ArrayRef<Index> coordinates) {
  SmallVector<Index> source(coordinates);
  Index& along = source[getDim()];
  Lanes joined;
  for (Value input : getInputs()) {
    const int64_t size = shapeOf(input)[getDim()];
    const Lanes position = emitter.valueOf(along);
    const Lanes inside = (position >= 0) & (position < emitter.integer(size));
    const Lanes part = emitter.load(input, linearize(source, shapeOf(input)), inside);
    joined = joined ? select(inside, part, joined) : part;
    along = along + -size;
  }
  return joined;
}

}  // namespace meshwright::nn
