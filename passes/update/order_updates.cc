// Brings each large update and the product that makes its gradient together, so that the gradient
// lives briefly. A product of small factors waits for its update. On the CPU an update also runs as
// early as it can, while its gradient is in the cache. No start or wait of a collective moves.
#include "passes/codegen/in_place.h"
#include "passes/codegen/target.h"
#include "passes/model.h"
#include "passes/passes.h"

namespace meshwright {
namespace {

/// Moving a smaller update saves nothing.
constexpr int64_t kLeastElements = 1 << 14;

class UpdateOrder {
 public:
  explicit UpdateOrder(Block& task) : task_(task), ops_(opsOf(task)) {
    for (auto [index, op] : llvm::enumerate(ops_)) places_[op] = {index, 0};
    for (nn::AssignOp assign : task.getOps<nn::AssignOp>()) {
      Operation* writer = ownerOf(assign.getValue()).getDefiningOp();
      if (auto start = dyn_cast<exec::StartOp>(writer)) {
        writer = ownerOf(start.getSource()).getDefiningOp();
      }
      if (isa<exec::LaunchOp>(writer)) states_[writer].push_back(assign.getState());
    }
  }

  void run(bool hoists) {
    if (hoists) {
      for (Operation* op : llvm::reverse(ops_)) noteScalarsFor(op);
    }
    for (Operation* op : ops_) {
      if (isa<exec::FinishOp>(op)) lastFinish_ = places_.at(op).first;
      if (isLargeUpdate(op)) {
        const size_t anchor = hoists ? earliestFor(op) : places_.at(op).first;
        for (const Value operand : op->getOperands()) {
          if (waitsForItsReader(operand)) moveAfter(operand.getDefiningOp(), anchor);
        }
        moveAfter(op, anchor);
      } else if (scalars_.contains(op)) {
        moveAfter(op, earliestFor(op));
      }
    }
    if (moves_ == 0) return;
    llvm::sort(ops_, [&](Operation* a, Operation* b) { return places_.at(a) < places_.at(b); });
    for (Operation* op : ops_) op->moveBefore(&task_, task_.end());
  }

 private:
  /// The op's first position, or else that of the op behind which it has moved, and when it did.
  using Place = std::pair<size_t, int64_t>;

  bool isLargeUpdate(Operation* op) const {
    return states_.contains(op) && elementsIn(op->getResult(0)) >= kLeastElements;
  }

  /// The learning rate and its like have to move ahead of the updates that read them.
  void noteScalarsFor(Operation* op) {
    if (!isLargeUpdate(op) && !scalars_.contains(op)) return;
    const auto isScalar = [](Value value) { return elementsIn(value) == 1; };
    for (const Value operand : op->getOperands()) {
      auto source = operand.getDefiningOp<exec::LaunchOp>();
      if (source && llvm::all_of(source->getResults(), isScalar)) scalars_.insert(source);
    }
  }

  static bool waitsForItsReader(Value gradient) {
    auto product = gradient.getDefiningOp<exec::MatmulOp>();
    if (!product || !gradient.hasOneUse()) return false;
    int64_t held = 0;
    for (const Value factor : product->getOperands()) {
      // The step may be about to overwrite it.
      if (isa<nn::ParameterOp, nn::BufferOp>(ownerOf(factor).getDefiningOp())) return false;
      held += bytesIn(ownerOf(factor));
    }
    return held < bytesIn(gradient);
  }

  /// Behind its operands, and behind what reads the old values of the state that it writes.
  size_t earliestFor(Operation* op) const {
    const size_t own = places_.at(op).first;
    size_t anchor = lastFinish_;
    for (const Value operand : op->getOperands()) {
      anchor = std::max(anchor, places_.at(operand.getDefiningOp()).first);
    }
    const size_t ready = anchor;
    for (const Value state : states_.lookup(op)) {
      for (Operation* reader : readersOf(state)) {
        if (reader != op) anchor = std::max(anchor, places_.at(endOf(reader)).first);
      }
    }
    if (anchor >= own) return own;
    // A product stays with the kernels that follow it.
    while (anchor > ready && anchor + 1 < own && isa<exec::LaunchOp>(ops_[anchor + 1])) ++anchor;
    return anchor;
  }

  void moveAfter(Operation* op, size_t anchor) { places_[op] = {anchor, ++moves_}; }

  Block& task_;
  SmallVector<Operation*> ops_;
  DenseMap<Operation*, Place> places_;
  DenseMap<Operation*, SmallVector<Value>> states_;  // By the kernel that makes their new values.
  DenseSet<Operation*> scalars_;
  size_t lastFinish_ = 0;  // A buffer may be incomplete before it.
  int64_t moves_ = 0;
};

}  // namespace

LogicalResult orderUpdates(ModuleOp module) {
  for (exec::TaskOp task : exec::tasksOf(module)) {
    UpdateOrder(*task.getBody()).run(/*hoists=*/!isForCuda(module));
  }
  return success();
}

}  // namespace meshwright
