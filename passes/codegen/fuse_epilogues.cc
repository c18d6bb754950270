// Moves a bias, an activation and a rounding into the matmul before them, if nothing else needs the
// values in between.
#include "dialects/exec/ops.h"
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/precision/precision.h"

namespace meshwright {
namespace {

/// The one op that uses the elements of `value`, looking through reshapes, and the operand.
OpOperand* soleUse(Value value) {
  while (value.hasOneUse() && isa<nn::ReshapeOp>(*value.user_begin())) {
    value = value.user_begin()->getResult(0);
  }
  return value.hasOneUse() ? &*value.use_begin() : nullptr;
}

/// The tensor of `length` elements that `value` repeats, one copy after another, or null. Some
/// trailing dimensions of `value` hold that many.
Value repeatedRow(Value value, int64_t length) {
  nn::IndexSpace space;
  nn::Index column;
  nn::Index flat;
  for (int64_t left = elementsIn(value); const int64_t size : shapeOf(value)) {
    const nn::Index coordinate = size == 1 ? nn::Index() : space.loop(size);
    flat = (flat * size) + coordinate;
    if (left <= length) column = (column * size) + coordinate;
    left /= size;
  }
  while (auto view = value.getDefiningOp<nn::View>()) {
    flat = space.throughView(flat, shapeOf(value), view.getStrides());
    value = view->getOperand(0);
    if (elementsIn(value) == length && flat == column) return value;
  }
  return nullptr;
}

/// Whether some trailing dimensions of `value` hold just `length` elements.
bool endsInRows(Value value, int64_t length) {
  return llvm::any_of(llvm::seq(rankOf(value)), [&](int64_t dim) {
    return elementsIn(shapeOf(value).drop_front(dim)) == length;
  });
}

/// Lets `matmul` give the result of `absorbed`.
void takeOver(exec::MatmulOp matmul, Operation* absorbed, Value operand) {
  SmallVector<Operation*> reshapes;
  for (Value value = operand; value != matmul; value = reshapes.back()->getOperand(0)) {
    reshapes.push_back(value.getDefiningOp());
  }
  // Down to where the bias is known to exist.
  matmul->moveBefore(absorbed);
  for (Operation* reshape : llvm::reverse(reshapes)) reshape->moveBefore(absorbed);
  absorbed->getResult(0).replaceAllUsesWith(operand);
  absorbed->erase();
}

/// Whether `value`, perhaps after an activation, is only used in 16 bits.
bool isRoundedNext(Value value) {
  OpOperand* use = soleUse(value);
  if (use && isa<nn::GeluTanhOp>(use->getOwner())) use = soleUse(use->getOwner()->getResult(0));
  return use && nn::isNarrowing(use->getOwner());
}

void fuseBias(exec::MatmulOp matmul) {
  OpOperand* use = soleUse(matmul);
  const int64_t columns = matmul.getAccesses()[2].columns;
  if (!use || !isa<nn::AddOp>(use->getOwner()) || !endsInRows(use->get(), columns)) return;
  const Value bias = repeatedRow(use->getOwner()->getOperand(1 - use->getOperandNumber()), columns);
  // For a float32 result, a kernel would have to widen the bias first. The next one adds it for
  // free.
  if (!bias || (nn::widenedFrom(bias) && !isRoundedNext(use->getOwner()->getResult(0)))) return;
  matmul.getBiasMutable().assign(bias);
  takeOver(matmul, use->getOwner(), use->get());
}

void fuseActivation(exec::MatmulOp matmul) {
  OpOperand* use = soleUse(matmul);
  // The library's GELU is the tanh approximation, and its ReLU would hide a NaN as 0.
  if (!use || !isa<nn::GeluTanhOp>(use->getOwner())) return;
  matmul.setActivation(exec::Activation::GeluTanh);
  takeOver(matmul, use->getOwner(), use->get());
}

/// The library adds a bias of the result's type.
void fuseRounding(exec::MatmulOp matmul) {
  OpOperand* use = soleUse(matmul);
  if (!use || !nn::isNarrowing(use->getOwner())) return;
  const Type half = typeOf(use->getOwner()->getResult(0)).getElementType();
  if (half != typeOf(matmul.getLhs()).getElementType()) return;
  if (matmul.getBias()) {
    const Value bias = halfOf(matmul.getBias());
    if (!bias || typeOf(bias).getElementType() != half) return;
    matmul.getBiasMutable().assign(bias);
  }
  for (Value value = use->get();; value = value.getDefiningOp()->getOperand(0)) {
    value.setType(typeOf(value).clone(half));
    if (value == matmul) break;
  }
  takeOver(matmul, use->getOwner(), use->get());
}

}  // namespace

LogicalResult fuseEpilogues(ModuleOp module) {
  for (exec::TaskOp task : exec::tasksOf(module)) {
    for (exec::MatmulOp matmul : llvm::to_vector(task.getOps<exec::MatmulOp>())) {
      if (!matmul.getType().getElementType().isF32() ||
          matmul.getActivation() != exec::Activation::Identity) {
        continue;
      }
      if (!matmul.getBias()) fuseBias(matmul);
      fuseActivation(matmul);
      fuseRounding(matmul);
    }
    eraseDeadOps(*task.getBody());
  }
  return success();
}

}  // namespace meshwright
