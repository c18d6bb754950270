#include "dialects/nn/ops/identities.h"

#include "dialects/nn/ops.h"

namespace meshwright::nn {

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

}  // namespace meshwright::nn
