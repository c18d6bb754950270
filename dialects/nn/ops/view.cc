#include <numeric>

#include "dialects/nn/ops.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace meshwright::nn {
namespace {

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

Shape unitDims(ArrayRef<int64_t> shape) {
  Shape dims = range(0, std::ssize(shape));
  llvm::erase_if(dims, [&](int64_t dim) { return shape[dim] != 1; });
  return dims;
}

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
  // A dimension of size 1 may be split too: one rank then holds everything.
  const Shape fromUnits = unitDims(shapeOf(getInput()));
  const Shape toUnits = unitDims(getType().getShape());
  for (auto [before, after] : llvm::zip(fromUnits, toUnits)) {
    rule.tensors[0][before] = rule.tensors[1][after] = {static_cast<int>(rule.factors.size())};
    rule.factors.emplace_back();
  }
  return std::move(rule).linearIn({{0}});
}

Tensor ReshapeOp::pullback(unsigned /*operand*/, Tensor g) {
  return reshape(g, shapeOf(getInput()));
}

Tensor ReshapeOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return reshape(operands[0], joined(operands[0].shape().take_front(lead), getType().getShape()));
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

Tensor TransposeOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return transpose(operands[0], joined(range(0, lead), shifted(getPermutation(), lead)));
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

Value BroadcastOp::getRepeated() { return getInput(); }
ArrayRef<int64_t> BroadcastOp::getOperandDims() { return getDims(); }

Tensor BroadcastOp::pullback(unsigned /*operand*/, Tensor g) {
  return sum(g, otherDims(g.rank(), getDims()));
}

Tensor BroadcastOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return broadcast(operands[0], joined(operands[0].shape().take_front(lead), getType().getShape()),
                   joined(range(0, lead), shifted(getDims(), lead)));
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

}  // namespace meshwright::nn
