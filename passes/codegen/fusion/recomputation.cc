#include "passes/codegen/fusion/recomputation.h"

#include "passes/codegen/fusion/stages.h"

namespace meshwright {
namespace {

/// In instructions per element: about what writing an element and reading it back costs.
constexpr int kMostCostOfCheapStage = 12;
/// An operand this many times smaller than the value costs nothing to read.
constexpr int64_t kSmallShare = 16;

/// Whether every user takes each element once, and none needs it in memory.
bool isOnlyComputedWith(Value value) {
  return llvm::all_of(value.getUsers(), [&](Operation* user) {
    if (!isa<nn::ReshapeOp>(user)) return isa<nn::Elementwise, nn::ReduceOp>(user);
    return isOnlyComputedWith(user->getResult(0));
  });
}

bool isCheap(const StageBody& body) {
  int cost = 0;
  for (Operation* op : body.ops) {
    if (auto elementwise = dyn_cast<nn::Elementwise>(op)) {
      cost += elementwise.getCost();
    } else if (!isa<nn::ReshapeOp, nn::Repeat>(op)) {
      return false;
    }
  }
  return cost <= kMostCostOfCheapStage;
}

}  // namespace

bool dropNeedlessStages(ArrayRef<const StageGroup*> groups) {
  DenseMap<Value, SmallVector<const StageGroup*>> laterReaders;
  for (const StageGroup* group : groups) {
    for (const Value input : group->inputs) {
      if (!llvm::is_contained(group->stages, input)) laterReaders[input].push_back(group);
    }
  }
  bool hasDropped = false;
  for (const StageGroup* group : groups) {
    for (const Value stage : group->stages) {
      if (!laterReaders.contains(stage) || elementsIn(stage) < kSmallShare ||
          !isOnlyComputedWith(stage)) {
        continue;
      }
      const StageBody body = StageBody::of(stage);
      const auto isAtHand = [&](Value input) {
        return !input.getDefiningOp<nn::ScatterAddOp>() &&
               (kSmallShare * bytesIn(input) <= bytesIn(stage) ||
                llvm::all_of(laterReaders.at(stage), [&](const StageGroup* reader) {
                  return reader->inputs.contains(input);
                }));
      };
      if (!isCheap(body) || !llvm::all_of(body.inputs, isAtHand)) continue;
      stage.getDefiningOp()->removeAttr(exec::kStageAttr);
      hasDropped = true;
    }
  }
  return hasDropped;
}

}  // namespace meshwright
