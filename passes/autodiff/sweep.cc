#include "passes/autodiff/sweep.h"

#include "dialects/nn/derivatives.h"
#include "passes/locations.h"

namespace meshwright {
namespace {

using nn::Tensor;

bool anyAmong(ValueRange values, const DenseSet<Value>& set) {
  return llvm::any_of(values, [&](Value value) { return set.contains(value); });
}

Location derivedFrom(Operation* op) {
  return withFact(op->getLoc(), kDerivedFact, UnitAttr::get(op->getContext()));
}

}  // namespace

void Derivatives::add(Value value, Tensor share) {
  // Nothing passes through an empty tensor, though a maximum's formula would make 0 / 0 of that.
  if (!share || nn::isFilledWith(share, 0) || elementsIn(value) == 0) return;
  Tensor& total = known_[value];
  total = total ? total + share : share;
}

Sweep::Sweep(nn::Builder& builder, ArrayRef<Operation*> ops, ValueRange variables,
             ValueRange targets)
    : builder_(builder), active_(variables.begin(), variables.end()) {
  for (Operation* op : ops) {
    if (!anyAmong(op->getOperands(), active_) || !nn::passesGradients(op)) continue;
    active_.insert_range(llvm::make_filter_range(op->getResults(), isFloatTensor));
    ops_.push_back(op);
  }
  DenseSet<Value> needed(targets.begin(), targets.end());
  for (Operation*& op : llvm::reverse(ops_)) {
    if (anyAmong(op->getResults(), needed)) {
      needed.insert_range(llvm::make_filter_range(op->getOperands(), isFloatTensor));
    } else {
      op = nullptr;
    }
  }
  llvm::erase(ops_, nullptr);
}

LogicalResult Sweep::verify(Location request) const {
  const auto* lacking = llvm::find_if_not(ops_, llvm::IsaPred<nn::Differentiable>);
  if (lacking == ops_.end()) return success();
  InFlightDiagnostic error = (*lacking)->emitOpError(
      "has no derivative; put nn.stop_gradient before it if no gradient should pass");
  error.attachNote(request) << "the gradient is asked for here";
  return error;
}

void Sweep::pullBack(Derivatives& cotangents) const {
  const Location before = builder_.getLoc();
  for (Operation* op : llvm::reverse(ops_)) {
    const Tensor g = cotangents.of(op->getResult(0));
    if (!g) continue;
    builder_.setLoc(derivedFrom(op));
    for (OpOperand& operand : op->getOpOperands()) {
      if (!active_.contains(operand.get())) continue;
      cotangents.add(operand.get(),
                     cast<nn::Differentiable>(op).pullback(operand.getOperandNumber(), g));
    }
  }
  builder_.setLoc(before);
}

void Sweep::pushForward(Derivatives& tangents) const {
  const Location before = builder_.getLoc();
  for (Operation* op : ops_) tangents.add(op->getResult(0), tangentOf(builder_, op, tangents));
  builder_.setLoc(before);
}

Tensor tangentOf(nn::Builder& builder, Operation* op, const Derivatives& tangents) {
  builder.setLoc(derivedFrom(op));
  // Its value does not matter: nothing that is linear in it has a derivative that reads it.
  const Tensor standIn = builder.fill(typeOf(op->getResult(0)), 1);
  SmallVector<Value> shares;
  SmallVector<Tensor> seeds;
  for (OpOperand& operand : op->getOpOperands()) {
    const Tensor tangent = tangents.of(operand.get());
    if (!tangent) continue;
    const Tensor share = cast<nn::Differentiable>(op).pullback(operand.getOperandNumber(), standIn);
    if (!share) continue;
    shares.push_back(share);
    seeds.push_back(tangent);
  }
  const Sweep linear(builder, opsSince(standIn.value().getDefiningOp(), builder), standIn.value(),
                     shares);
  Derivatives transposed;
  for (auto [share, seed] : llvm::zip_equal(shares, seeds)) transposed.add(share, seed);
  linear.pullBack(transposed);
  return transposed.of(standIn);
}

SmallVector<Operation*> opsSince(Operation* first, nn::Builder& builder) {
  return llvm::to_vector(llvm::make_pointer_range(
      llvm::make_range(first->getIterator(), builder.getInsertionPoint())));
}

}  // namespace meshwright
