// Lets a task read its micro-batch where it lies in the input, in place of a copy.
#include "dialects/exec/ops.h"
#include "passes/codegen/aliases.h"
#include "passes/codegen/target.h"
#include "passes/passes.h"

namespace meshwright {
namespace {

/// The number from which `start` counts the task's micro-batch, if that is what it does.
std::optional<int64_t> firstMicroBatchOf(Value start) {
  if (start.getDefiningOp<exec::MicroBatchOp>()) return 0;
  auto difference = start.getDefiningOp<nn::SubOp>();
  if (!difference || !difference->getOperand(0).getDefiningOp<exec::MicroBatchOp>()) {
    return std::nullopt;
  }
  auto first = difference->getOperand(1).getDefiningOp<nn::FillOp>();
  if (!first) return std::nullopt;
  return cast<IntegerAttr>(first.getValue()).getInt();
}

}  // namespace

LogicalResult viewMicroBatches(ModuleOp module) {
  for (exec::TaskOp task : exec::tasksOf(module)) {
    int64_t buffer = exec::kMicroBatchBuffer;
    for (auto slice : llvm::to_vector(task.getOps<exec::DynamicSliceOp>())) {
      const std::optional<int64_t> first = firstMicroBatchOf(slice.getStart());
      const Alias whole = resolveAlias(slice.getInput());
      const bool isConsecutive = elementsIn(shapeOf(slice).take_front(slice.getDim() + 1)) == 1;
      if (!first || !isConsecutive || whole.offset != 0 ||
          !whole.base.getDefiningOp<nn::InputOp>() ||
          (isForCuda(module) && bytesIn(slice) % kCudaAlignment != 0)) {
        continue;
      }
      IRRewriter(slice).replaceOpWithNewOp<exec::LoadOp>(
          slice, slice.getType(), static_cast<uint64_t>(--buffer), /*each=*/false, whole.base,
          static_cast<uint64_t>(*first));
    }
  }
  return success();
}

}  // namespace meshwright
