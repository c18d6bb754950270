// Reduces long runs in levels, which gives threads work to share.
#include "dialects/exec/ops.h"
#include "passes/codegen/fusion/schedule.h"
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
/// Rows are spread over many lanes, and enough of them keep the threads busy.
constexpr int64_t kLongestRow = 1 << 18;
constexpr int64_t kEnoughRows = 8;
constexpr int64_t kMostChunkShortfall = 32;
constexpr int64_t kShortestChunk = 8;

/// Down columns, a GPU needs many short runs to have enough blocks. The most are needed where rows
/// are so short that one team of threads takes all the columns of a run.
Limits gpuColumnLimits(int64_t count, int64_t columns) {
  const int64_t runs = columns <= Schedule::kLongestBandRow ? 512 : 128;
  return {1 << 10, std::clamp<int64_t>(count / runs, 16, 256)};
}

/// A chunk that ends on the boundaries of `sizes`, so that indices into broadcasts stay linear.
int64_t chunkFor(ArrayRef<int64_t> sizes, int64_t wanted) {
  int64_t chunk = 1;
  for (const int64_t size : llvm::reverse(sizes)) {
    int64_t taken = std::min(size, std::max<int64_t>(1, wanted / chunk));
    while (size % taken != 0) --taken;
    chunk *= taken;
    if (taken < size) break;
  }
  return chunk >= std::max(kShortestChunk, wanted / kMostChunkShortfall) ? chunk : wanted;
}

/// How many of the last dimensions are reduced before the others, or 0. Each image of a batch norm
/// is then a row of its own, which can share a kernel with the ops on its elements.
size_t trailingRun(nn::ReduceOp op) {
  constexpr int64_t kShortestRow = 32;
  const ArrayRef<int64_t> dims = op.getDims();
  const ArrayRef<int64_t> shape = shapeOf(op.getInput());
  size_t count = 0;
  while (count < dims.size() && std::cmp_equal(dims.rbegin()[count], shape.size() - 1 - count))
    ++count;
  const bool isWorthIt = count < dims.size() && elementsIn(shape.take_back(count)) >= kShortestRow;
  return isWorthIt && elementsIn(shape) > kUsualLimits.longestRun ? count : 0;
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
      const int64_t count = elementsIn(nn::pick(shape, op.getDims()));
      const int64_t columns =
          op.getDims().empty() ? 1 : elementsIn(shape.drop_front(op.getDims().back() + 1));
      const Limits limits =
          columns > 1 && isForCuda(module) ? gpuColumnLimits(count, columns) : kUsualLimits;
      const size_t run = isForCuda(module) ? 0 : trailingRun(op);
      if (count <= limits.longestRun && run == 0) continue;
      nn::Builder builder(op);
      Tensor x = builder(op.getInput());
      if (run > 0) x = reduceInLevels(op.getKind(), x, op.getDims().take_back(run), limits);
      const Value levels = reduceInLevels(op.getKind(), x, op.getDims().drop_back(run), limits);
      op.replaceAllUsesWith(levels);
      op.erase();
    }
  }
  return success();
}

}  // namespace meshwright
