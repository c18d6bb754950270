#include "passes/zero/gradient_terms.h"

#include "passes/pipeline/moments.h"

namespace meshwright::zero {

GradientTerms::GradientTerms(Block& body, bool perMicroBatch) : perMicroBatch_(perMicroBatch) {
  if (!perMicroBatch) return;
  for (Operation& op : body) {
    if (op.getNumResults() != 1) continue;
    std::pair<int64_t, int64_t> depth;
    for (const Value operand : op.getOperands()) {
      auto [sweeps, crossings] = depths_.at(operand);
      if (OpMoments::endsSweep(operand.getDefiningOp())) {
        depth = std::max(depth, {sweeps + 1, 0});
        continue;
      }
      if (dist::meshOf(operand) != dist::meshOf(op.getResult(0))) ++crossings;
      depth = std::max(depth, {sweeps, crossings});
    }
    depths_[op.getResult(0)] = depth;
  }
}

/// Returns whether any of the terms that it adds is a sum over micro-batches.
bool GradientTerms::collect(Value value, dist::MeshAttr home, SmallVector<Term>& terms) const {
  Operation* op = value.getDefiningOp();
  auto sum = dyn_cast<dist::MicroReduceOp>(op);
  if (sum && perMicroBatch_ && sum.getKind() == nn::Reduction::Sum) {
    const dist::MeshAttr mesh = dist::meshOf(sum.getInput());
    if (mesh.getNames() == home.getNames() && mesh.getSizes() == home.getSizes()) {
      const auto [sweeps, crossings] = depths_.at(sum.getInput());
      const Term::Source source{mesh, sum.getFirstAttr().getInt(), sum.getCountAttr().getInt(),
                                sweeps};
      terms.push_back({sum.getInput(), source, crossings});
      return true;
    }
  }
  // What is used once makes a tree, so nothing is visited twice.
  if (perMicroBatch_ && value.hasOneUse() && isa<nn::AddOp, dist::ShardOp, dist::ReshardOp>(op)) {
    const size_t before = terms.size();
    bool isRepeated = false;
    for (const Value operand : op->getOperands()) isRepeated |= collect(operand, home, terms);
    if (isRepeated) return true;
    terms.truncate(before);
  }
  terms.push_back({value, {home}});
  return false;
}

SmallVector<Term> GradientTerms::of(Value gradient, dist::MeshAttr home) const {
  SmallVector<Term> terms;
  collect(gradient, home, terms);
  for (auto [index, term] : llvm::enumerate(terms)) {
    for (const Term& earlier : ArrayRef(terms).take_front(index)) {
      if (earlier.source == term.source) ++term.source.repetition;
    }
  }
  return terms;
}

}  // namespace meshwright::zero
