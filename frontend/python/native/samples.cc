#include "frontend/python/native/samples.h"

#include "dialects/dist/ops.h"
#include "dialects/nn/derivatives.h"

namespace meshwright::python {
namespace {

/// What is known of the way in which a value depends on the input's samples.
struct Trail {
  /// The row-major strides at which its elements go from one sample to the next.
  SmallVector<int64_t, 2> strides;
  /// Reduced the samples to something that all share. A gradient takes such a sum apart again.
  Operation* reducer = nullptr;
  /// Let one sample reach another.
  Operation* mixer = nullptr;
  /// Whether that may hold for only some of the elements.
  bool isPartial = false;
};

int64_t strideOf(Value value, int64_t dim) {
  return elementsIn(shapeOf(value).drop_front(dim + 1));
}

int64_t batchDimsOf(Operation* op) {
  auto count = op->getAttrOfType<IntegerAttr>("batch_dims");
  return count ? count.getInt() : 0;
}

/// Such a select takes all of one operand.
bool selectsByMode(Operation* op) {
  if (!isa<nn::SelectOp>(op)) return false;
  Operation* source = op->getOperand(0).getDefiningOp();
  while (isa_and_present<nn::BroadcastOp, nn::ReshapeOp>(source)) {
    source = source->getOperand(0).getDefiningOp();
  }
  return isa_and_present<nn::IsTrainingOp>(source);
}

/// What an op does with a dimension of an operand. With nothing set, that is unknown.
struct Fate {
  std::optional<int64_t> resultDim;
  bool isReduced = false;
  bool isMixed = false;
};

Fate keptIf(bool isKept, int64_t dim) { return isKept ? Fate{dim} : Fate{.isMixed = true}; }

Fate fateByRule(nn::Shardable op, unsigned operand, int64_t dim) {
  const nn::FactorRule rule = op.getFactorRule();
  const nn::FactorRule::Dim& factors = rule.tensors[operand][dim];
  if (factors.empty()) return {.isMixed = isa<nn::CumsumOp>(*op)};
  for (auto [position, others] : llvm::enumerate(rule.tensors.back())) {
    if (others == factors) return {static_cast<int64_t>(position)};
  }
  return {.isReduced = isa<nn::ReduceOp, nn::DotOp>(*op)};
}

Fate fateOf(OpOperand& use, int64_t dim) {
  Operation* op = use.getOwner();
  const unsigned operand = use.getOperandNumber();
  const int64_t last = rankOf(use.get()) - 1;
  const auto ownDim = [&] { return op->getAttrOfType<IntegerAttr>("dim").getInt(); };
  if (isa<nn::SoftmaxOp, nn::LogSoftmaxOp>(op)) return keptIf(dim != ownDim(), dim);
  if (isa<nn::LayerNormOp, nn::RmsNormOp>(op)) return keptIf(dim < ownDim(), dim);
  if (isa<nn::CrossEntropyOp>(op)) return dim < last ? Fate{dim} : Fate{};
  if (isa<nn::AttentionOp>(op)) {
    return dim == last ? Fate{} : keptIf(dim < last - 1 || operand == 0 || operand == 3, dim);
  }
  if (isa<nn::Derivative>(op)) {
    const bool isPerSample = isa<nn::JvpOp>(op) || dim < batchDimsOf(op);
    return isPerSample && operand == 0 ? Fate{dim} : Fate{};
  }
  auto shardable = dyn_cast<nn::Shardable>(op);
  return shardable ? fateByRule(shardable, operand, dim) : Fate{};
}

/// Follows one dimension of samples through the ops that pass gradients.
class Follower {
 public:
  Follower(Value input, int64_t dim) : count_(shapeOf(input)[dim]) {
    trails_[input].strides = {strideOf(input, dim)};
  }

  Trail of(Value value) const { return trails_.lookup(value); }

  void visit(Operation* op) {
    const auto isOnTrail = [&](Value operand) { return trails_.contains(operand); };
    if (!nn::passesGradients(op) || llvm::none_of(op->getOperands(), isOnTrail)) return;
    if (auto grad = dyn_cast<nn::GradOp>(op)) return visitGradient(grad);
    if (op->getNumResults() != 1 || op->getNumRegions() > 0) return;
    const Value result = op->getResult(0);
    if (!isa<FloatType>(typeOf(result).getElementType()) || elementsIn(result) == 0) return;
    trails_.try_emplace(result, trailOfResult(op));
  }

 private:
  void visitGradient(nn::GradOp op) {
    const Trail target = of(op.getOutput());
    for (auto [input, gradient] : llvm::zip_equal(op.getInputs(), op.getGradients())) {
      trails_.try_emplace(gradient, Trail{of(input).strides, nullptr, target.mixer, true});
    }
  }

  Trail trailOfResult(Operation* op) const {
    if (isa<nn::ReshapeOp, nn::WatchOp, dist::ReshardOp>(op)) return of(op->getOperand(0));
    Trail result;
    result.isPartial = isa<nn::ConcatOp, nn::SelectOp>(op) && !selectsByMode(op);
    for (OpOperand& use : op->getOpOperands()) {
      const Trail trail = of(use.get());
      if (!trail.isPartial || !isa<nn::SliceOp, nn::GatherOp>(op)) {
        if (!result.reducer) result.reducer = trail.reducer;
        if (!result.mixer) result.mixer = trail.mixer;
        result.isPartial |= trail.isPartial;
      }
      if (trail.strides.size() > 1 && mayMask(op)) continue;
      for (const int64_t stride : trail.strides) follow(use, stride, result);
    }
    if (!result.mixer && !result.strides.empty()) result.mixer = result.reducer;
    return result;
  }

  /// Of a table of all pairs of samples, a mask may keep just the diagonal.
  bool mayMask(Operation* op) const {
    const auto isMask = [&](Value operand) {
      return !trails_.contains(operand) && !operand.getDefiningOp<nn::FillOp>();
    };
    return isa<nn::SelectOp, nn::MulOp>(op) && llvm::any_of(op->getOperands(), isMask);
  }

  void follow(OpOperand& use, int64_t stride, Trail& result) const {
    Operation* op = use.getOwner();
    for (auto [index, size] : llvm::enumerate(shapeOf(use.get()))) {
      const auto dim = static_cast<int64_t>(index);
      const int64_t unit = strideOf(use.get(), dim);
      if (stride % unit != 0 || size % (stride / unit * count_) != 0) continue;
      const Fate fate = fateOf(use, dim);
      if (fate.isReduced) result.reducer = op;
      if (fate.isMixed) result.mixer = op;
      if (!fate.resultDim || shapeOf(op->getResult(0))[*fate.resultDim] != size) return;
      const int64_t moved = stride / unit * strideOf(op->getResult(0), *fate.resultDim);
      if (!llvm::is_contained(result.strides, moved)) result.strides.push_back(moved);
      return;
    }
  }

  int64_t count_;
  DenseMap<Value, Trail> trails_;
};

}  // namespace

LogicalResult verifySamplesStayApart(nn::Derivative request) {
  const Value output = request.getTarget();
  for (int64_t dim = 0; dim < batchDimsOf(request); ++dim) {
    const Value input = request.getVariables()[0];
    if (shapeOf(input)[dim] < 2 || elementsIn(input) == 0 || elementsIn(output) == 0) continue;
    Follower follower(input, dim);
    for (Operation& op : *request->getBlock()) follower.visit(&op);
    const Trail trail = follower.of(output);
    Operation* culprit = trail.mixer ? trail.mixer : trail.reducer;
    const auto isOwn = [&](int64_t stride) { return stride == strideOf(output, dim); };
    if (!culprit && llvm::all_of(trail.strides, isOwn)) continue;
    InFlightDiagnostic error = emitError(request.getLoc());
    error << "batch_dims=" << batchDimsOf(request) << " says that dimension " << dim
          << " counts independent samples, but the model mixes them, as a BatchNorm in training "
          << "mode does; keep them apart, detach() what they share, or leave batch_dims out";
    if (culprit) error.attachNote(culprit->getLoc()) << "the samples meet here";
    return error;
  }
  return success();
}

}  // namespace meshwright::python
