#include "dialects/nn/factor_rule.h"

namespace meshwright::nn {

FactorRule FactorRule::labelled(Operation* op, ArrayRef<Shape> labels) {
  FactorRule rule;
  llvm::SmallDenseMap<int64_t, int> factorOfLabel;
  for (auto [position, dims] : llvm::enumerate(labels)) {
    const bool isResult = position >= op->getNumOperands();
    Value tensor =
        isResult ? op->getResult(position - op->getNumOperands()) : op->getOperand(position);
    auto& factorsOfDims = rule.tensors.emplace_back();
    for (auto [label, size] : llvm::zip_equal(dims, shapeOf(tensor))) {
      Dim& dim = factorsOfDims.emplace_back();
      if (label == kWhole) continue;
      auto [entry, isNew] = factorOfLabel.try_emplace(label, rule.factors.size());
      if (isNew) rule.factors.push_back({size, Kind::Reduced});
      if (isResult || op->getNumResults() == 0) rule.factors[entry->second].kind = Kind::Parallel;
      dim.push_back(entry->second);
    }
  }
  return rule;
}

FactorRule FactorRule::elementwise(Operation* op, ArrayRef<int64_t> whole) {
  Shape labels = range(0, rankOf(op->getNumResults() > 0 ? op->getResult(0) : op->getOperand(0)));
  for (int64_t dim : whole) labels[dim] = kWhole;
  return labelled(op, SmallVector<Shape>(op->getNumOperands() + op->getNumResults(), labels));
}

FactorRule FactorRule::leading(Operation* op) {
  const int64_t shared = rankOf(op->getResult(0));
  SmallVector<Shape> labels;
  for (const Value operand : op->getOperands()) {
    labels.push_back(range(0, std::min(shared, rankOf(operand))));
    labels.back().resize(rankOf(operand), kWhole);
  }
  labels.push_back(range(0, shared));
  return labelled(op, labels);
}

bool FactorRule::isLinearIn(unsigned operand) const {
  return llvm::any_of(linearSets,
                      [&](const OperandSet& set) { return llvm::is_contained(set, operand); });
}

FactorRule FactorRule::linearIn(ArrayRef<OperandSet> sets) && {
  linearSets.assign(sets.begin(), sets.end());
  return std::move(*this);
}

}  // namespace meshwright::nn
