#include "dialects/dist/ops.h"

namespace meshwright::dist {
namespace {

template <typename Op>
LogicalResult verifyMicro(Op op, ArrayRef<int64_t> shape) {
  if (op.getCount() < 1 || op.getFirst() > kMaxRanks || op.getCount() > kMaxRanks) {
    return op.emitOpError() << "needs from 1 to " << kMaxRanks << " micro-batches";
  }
  const Type element = op->getNumOperands() > 0 ? getElementTypeOrSelf(op->getOperand(0))
                                                : IntegerType::get(op.getContext(), 64);
  if (op.getType().getElementType() != element) return op.emitOpError() << "gives " << element;
  return nn::verifyResultShape(op, shape);
}

}  // namespace

LogicalResult MicroIndexOp::verify() { return verifyMicro(*this, {}); }

nn::FactorRule MicroIndexOp::getFactorRule() { return nn::FactorRule::elementwise(*this); }

LogicalResult MicroTakeOp::verify() {
  const auto dim = static_cast<int64_t>(getDim());
  if (failed(nn::verifyDims(*this, dim, getInput()))) return failure();
  if (std::cmp_not_equal(shapeOf(getInput())[dim], getCount())) {
    return emitOpError("needs an index of its dimension for each micro-batch");
  }
  return verifyMicro(*this, nn::pick(shapeOf(getInput()), nn::otherDims(rankOf(getInput()), dim)));
}

nn::FactorRule MicroTakeOp::getFactorRule() {
  const Shape kept = range(0, getType().getRank());
  Shape all = kept;
  all.insert(all.begin() + getDim(), nn::FactorRule::kWhole);
  return nn::FactorRule::labelled(*this, {all, kept});
}

LogicalResult MicroStackOp::verify() {
  return verifyMicro(*this, nn::joined(static_cast<int64_t>(getCount()), shapeOf(getInput())));
}

nn::FactorRule MicroStackOp::getFactorRule() {
  const Shape dims = range(0, rankOf(getInput()));
  return nn::FactorRule::labelled(*this, {dims, nn::joined(nn::FactorRule::kWhole, dims)});
}

LogicalResult MicroReduceOp::verify() {
  if (getKind() == nn::Reduction::Avg) return emitOpError("has no avg; divide a sum by the count");
  return verifyMicro(*this, shapeOf(getInput()));
}

nn::FactorRule MicroReduceOp::getFactorRule() {
  nn::FactorRule rule = nn::FactorRule::elementwise(*this);
  if (getKind() == nn::Reduction::Sum) rule.linearSets = {{0}};
  return rule;
}

}  // namespace meshwright::dist
