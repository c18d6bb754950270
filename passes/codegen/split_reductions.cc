// Reduces long runs in levels, which gives threads work to share.
#include "dialects/exec/ops.h"
#include "passes/codegen/target.h"
#include "passes/passes.h"

namespace meshwright {
namespace {

using nn::Tensor;

struct Limits {
  int64_t longestRun;
  int64_t chunk;
};
constexpr Limits kUsualLimits{1 << 14, 1 << 12};
/// Down columns, a GPU needs many short runs to have enough blocks.
constexpr Limits kGpuColumnLimits{1 << 10, 1 << 8};
/// Rows are spread over many lanes, and enough of them keep the threads busy.
constexpr int64_t kLongestRow = 1 << 18;
constexpr int64_t kEnoughRows = 8;
constexpr int64_t kMostChunkShortfall = 32;

/// A chunk that ends on the boundaries of `sizes`, so that indices into broadcasts stay linear.
int64_t chunkFor(ArrayRef<int64_t> sizes, int64_t wanted) {
  int64_t chunk = 1;
  for (const int64_t size : llvm::reverse(sizes)) {
    int64_t taken = std::min(size, std::max<int64_t>(1, wanted / chunk));
    while (size % taken != 0) --taken;
    chunk *= taken;
    if (taken < size) break;
  }
  return chunk * kMostChunkShortfall >= wanted ? chunk : wanted;
}

Tensor reduceInLevels(nn::Reduction kind, Tensor x, ArrayRef<int64_t> dims, Limits limits) {
  const Shape sizes = nn::pick(x.shape(), dims);
  const int64_t count = elementsIn(sizes);
  if (count <= limits.longestRun || elementsIn(x) == 0) return reduce(kind, x, dims);
  for (size_t gap = dims.size() - 1; gap > 0; --gap) {
    if (dims[gap] == dims[gap - 1] + 1) continue;
    const Tensor inner = reduceInLevels(kind, x, dims.drop_front(gap), limits);
    return reduceInLevels(kind, inner, dims.take_front(gap), limits);
  }
  const int64_t outer = elementsIn(x.shape().take_front(dims.front()));
  const int64_t inner = elementsIn(x.shape().drop_front(dims.back() + 1));
  if (inner == 1 && outer >= kEnoughRows && count <= kLongestRow) return reduce(kind, x, dims);

  const int64_t chunk = chunkFor(sizes, limits.chunk);
  const int64_t even = count / chunk * chunk;
  const Tensor run = reshape(x, {outer, count, inner});
  const Tensor chunks = even == count ? run : sliceDim(run, 1, 0, even);
  Tensor partial = reduce(kind, reshape(chunks, {outer, count / chunk, chunk, inner}), 2);
  if (even < count) {
    const Tensor rest = reduce(kind, sliceDim(run, 1, even, count - even), 1);
    partial = nn::concat({partial, reshape(rest, {outer, 1, inner})}, 1);
  }
  return reshape(reduceInLevels(kind, partial, 1, limits),
                 nn::pick(x.shape(), nn::otherDims(x.rank(), dims)));
}

}  // namespace

LogicalResult splitReductions(ModuleOp module) {
  for (exec::TaskOp task : exec::tasksOf(module)) {
    for (nn::ReduceOp op : llvm::to_vector(task.getOps<nn::ReduceOp>())) {
      const ArrayRef<int64_t> shape = shapeOf(op.getInput());
      const bool isDownColumns =
          !op.getDims().empty() && elementsIn(shape.drop_front(op.getDims().back() + 1)) > 1;
      const Limits limits = isDownColumns && isForCuda(module) ? kGpuColumnLimits : kUsualLimits;
      if (elementsIn(nn::pick(shape, op.getDims())) <= limits.longestRun) continue;
      nn::Builder builder(op);
      const Value levels =
          reduceInLevels(op.getKind(), builder(op.getInput()), op.getDims(), limits);
      op.replaceAllUsesWith(levels);
      op.erase();
    }
  }
  return success();
}

}  // namespace meshwright
