#include "dialects/nn/ops/identities.h"

#include <cmath>
#include "dialects/nn/ops.h"
#include "dialects/nn/precision.h"

namespace meshwright::nn {

bool isNaturalNumber(Value tensor) {
  const std::optional<double> number = repeatedFillOf(tensor);
  return number && *number >= 1 && *number == std::floor(*number);
}

Tensor negated(Tensor x) {
  auto negation = x.value().getDefiningOp<NegOp>();
  return negation ? x.builder()(negation.getInput()) : Tensor();
}

Tensor simplerSum(Tensor a, Tensor b) {
  for (auto [kept, other] : {std::pair(a, b), std::pair(b, a)}) {
    if (isFilledWith(other, 0)) return kept;
    if (const Tensor inner = negated(other)) return kept - inner;
  }
  return {};
}

Tensor simplerDifference(Tensor a, Tensor b) {
  if (isFilledWith(b, 0)) return a;
  const Tensor inner = negated(b);
  return inner ? a + inner : Tensor();
}

// Signs move outwards, where sums absorb them and products that differ only in sign are shared.
Tensor simplerProduct(Tensor a, Tensor b) {
  for (auto [kept, other] : {std::pair(a, b), std::pair(b, a)}) {
    if (isFilledWith(other, 1)) return kept;
    if (isFilledWith(other, -1)) return -kept;
    if (const Tensor inner = negated(other)) return -(kept * inner);
  }
  return {};
}

Value widenedFrom(Value tensor) {
  auto conversion = tensor.getDefiningOp<ConvertOp>();
  if (!conversion || !conversion.getType().getElementType().isF32()) return nullptr;
  return isHalf(conversion.getInput()) ? conversion.getInput() : Value();
}

bool isNarrowing(Operation* op) {
  return isa_and_present<ConvertOp>(op) && isHalf(op->getResult(0)) &&
         typeOf(op->getOperand(0)).getElementType().isF32();
}

Tensor simplerConversion(Tensor x, RankedTensorType to) {
  if (x.type() == to) return x;
  const Value narrow = widenedFrom(x);
  return narrow && narrow.getType() == to ? x.builder()(narrow) : Tensor();
}

}  // namespace meshwright::nn
