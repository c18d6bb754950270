#include "passes/local_map/stack.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace meshwright {
namespace {

using dist::Axes;
using nn::Tensor;

/// The length of the rank's block of each split factor.
Shape blocksAt(ArrayRef<dist::Sharding> shardings, ArrayRef<int64_t> coordinates) {
  Shape lengths;
  for (const dist::Sharding& sharding : shardings) {
    for (const dist::DimLayout& layout : sharding.dims) {
      for (const dist::Factor& factor : layout) {
        if (factor.axes.empty()) continue;
        lengths.push_back(
            factor.blocks[dist::blockIndex(sharding.mesh.getSizes(), factor, coordinates)]);
      }
    }
  }
  return lengths;
}

int64_t positionOf(const Axes& varies, int axis) {
  return llvm::lower_bound(varies, axis) - varies.begin();
}

Tensor moveDim(Tensor x, int64_t from, int64_t to) {
  Shape order = nn::otherDims(x.rank(), from);
  order.insert(order.begin() + to, from);
  return transpose(x, order);
}

}  // namespace

Grid::Grid(dist::MeshAttr mesh, ArrayRef<dist::Sharding> shardings) : mesh_(mesh) {
  for (auto [axis, size] : llvm::enumerate(mesh.getSizes())) {
    SmallVector<bool> startsRun(size);
    for (const int64_t position : llvm::seq(mesh.getRankCount())) {
      const Shape here = mesh.getCoordinatesAt(position);
      Shape before = here;
      if (--before[axis] < 0 || blocksAt(shardings, before) != blocksAt(shardings, here)) {
        startsRun[here[axis]] = true;
      }
    }
    SmallVector<Run>& runs = runs_.emplace_back();
    for (const int64_t coordinate : llvm::seq(size)) {
      if (startsRun[coordinate]) runs.push_back({coordinate, 0});
      ++runs.back().length;
    }
    runCounts_.push_back(std::ssize(runs));
  }
}

Grid::Run Grid::runOf(int64_t cell, int axis) const {
  return runs_[axis][delinearize(cell, computeStrides(runCounts_))[axis]];
}

Shape Grid::coordinatesOf(int64_t cell) const {
  return llvm::map_to_vector(llvm::seq(static_cast<int>(runs_.size())),
                             [&](int axis) { return runOf(cell, axis).begin; });
}

int64_t Grid::cellAt(ArrayRef<int64_t> coordinates) const {
  int64_t cell = 0;
  for (auto [runs, coordinate] : llvm::zip_equal(runs_, coordinates)) {
    const auto* after =
        llvm::partition_point(runs, [&](Run run) { return run.begin <= coordinate; });
    cell = (cell * std::ssize(runs)) + (after - runs.begin() - 1);
  }
  return cell;
}

SmallVector<Shape> Grid::linesAlong(int axis) const {
  const int64_t stride = computeStrides(runCounts_)[axis];
  SmallVector<Shape> lines;
  for (const int64_t cell : llvm::seq(cellCount())) {
    if (runOf(cell, axis).begin > 0) continue;
    lines.push_back(llvm::map_to_vector(llvm::seq(runCounts_[axis]),
                                        [&](int64_t run) { return cell + (run * stride); }));
  }
  return lines;
}

Axes Grid::allAxes() const {
  Axes axes;
  for (auto [axis, size] : llvm::enumerate(mesh_.getSizes())) {
    if (size > 1) axes.push_back(static_cast<int>(axis));
  }
  return axes;
}

Shape Grid::leadOf(int64_t cell, const Axes& varies) const {
  return llvm::map_to_vector(varies, [&](int axis) { return runOf(cell, axis).length; });
}

Stack Grid::widen(int64_t cell, const Stack& stack, const Axes& axes) const {
  Axes varies;
  std::ranges::set_union(stack.varies, axes, std::back_inserter(varies));
  Shape dims =
      llvm::map_to_vector(stack.varies, [&](int axis) { return positionOf(varies, axis); });
  const Shape shape = nn::joined(leadOf(cell, varies), stack.pieceShape());
  llvm::append_range(dims, range(std::ssize(varies), std::ssize(shape)));
  return {broadcast(stack.tensor, shape, dims), varies};
}

Stack Grid::pin(int64_t cell, const Stack& stack) const {
  dist::Sharding sharding = dist::Sharding::replicated(mesh_, stack.tensor.shape());
  for (auto [layout, axis] : llvm::zip(sharding.dims, stack.varies)) {
    const Run run = runOf(cell, axis);
    dist::Blocks blocks(mesh_.getSizes()[axis], 0);
    std::fill_n(blocks.begin() + run.begin, run.length, 1);
    layout = {{run.length, {axis}, blocks}};
  }
  return {stack.tensor.builder().make<dist::ShardOp>(stack.tensor.value(), sharding.attr()),
          stack.varies};
}

Stack Grid::reshape(const Stack& stack, ArrayRef<int64_t> pieceShape) {
  const ArrayRef<int64_t> lead = stack.tensor.shape().take_front(stack.lead());
  return {nn::reshape(stack.tensor, nn::joined(lead, pieceShape)), stack.varies};
}

/// A part of a dimension would otherwise be dealt out anew, to all the ranks.
Tensor Grid::markDim(Tensor x, int64_t dim, const dist::Factor& factor) const {
  if (elementsIn(x) == 0 || runCounts_[factor.axes[0]] == 1) return x;
  dist::Spec spec{std::vector<std::optional<dist::DimLayout>>(x.rank())};
  spec.dims[dim] = dist::DimLayout{{dist::Spec::kWholeSize, factor.axes, factor.blocks}};
  return x.builder().make<dist::ShardOp>(x.value(),
                                         dist::ShardingAttr::get(mesh_.getContext(), mesh_, spec));
}

Stack Grid::splitOverFirst(int64_t cell, const Stack& stack, int64_t dim,
                           const dist::Factor& factor) const {
  const int axis = factor.axes[0];
  const Run run = runOf(cell, axis);
  const int64_t each = std::ssize(factor.blocks) / mesh_.getSizes()[axis];
  const int64_t start = sumOf(ArrayRef(factor.blocks).take_front(run.begin * each));
  const int64_t length = sumOf(ArrayRef(factor.blocks).slice(run.begin * each, each));
  dist::Factor own = factor;
  for (auto [position, block] : llvm::enumerate(own.blocks)) {
    const int64_t coordinate = static_cast<int64_t>(position) / each;
    if (coordinate < run.begin || coordinate >= run.begin + run.length) block = 0;
  }
  const int64_t at = stack.lead() + dim;
  const Tensor part = markDim(sliceDim(stack.tensor, at, start, run.length * length), at, own);
  Shape shape(part.shape());
  shape[at] = length;
  shape.insert(shape.begin() + at, run.length);
  Axes varies = stack.varies;
  const int64_t position = positionOf(varies, axis);
  varies.insert(varies.begin() + position, axis);
  return {moveDim(nn::reshape(part, shape), at, position), varies};
}

void Grid::split(Stacks& stacks, int64_t dim, const dist::Factor& factor) const {
  for (const int64_t cell : llvm::seq(cellCount())) {
    for (dist::Factor left = factor; !left.axes.empty(); left.axes.erase(left.axes.begin())) {
      const int axis = left.axes[0];
      if (mesh_.getSizes()[axis] > 1) stacks[cell] = splitOverFirst(cell, stacks[cell], dim, left);
      const int64_t each = std::ssize(left.blocks) / mesh_.getSizes()[axis];
      left.blocks = ArrayRef(left.blocks).slice(runOf(cell, axis).begin * each, each).vec();
    }
  }
}

SmallVector<Stack> Grid::alike(const Stacks& stacks, ArrayRef<int64_t> line, int axis) const {
  Axes varies{axis};
  for (const int64_t cell : line) llvm::append_range(varies, stacks[cell].varies);
  llvm::sort(varies);
  varies.erase(llvm::unique(varies), varies.end());
  return llvm::map_to_vector(line, [&](int64_t cell) { return widen(cell, stacks[cell], varies); });
}

bool Grid::joinOver(Stacks& stacks, int64_t dim, int axis) const {
  for (const Shape& line : linesAlong(axis)) {
    const SmallVector<Stack> members = alike(stacks, line, axis);
    Axes varies = members[0].varies;
    const int64_t position = positionOf(varies, axis);
    varies.erase(varies.begin() + position);
    const int64_t at = std::ssize(varies) + dim;
    const Shape others = nn::otherDims(std::ssize(members[0].pieceShape()), dim);
    SmallVector<Tensor> parts;
    dist::Factor whole{0, {axis}};
    for (auto [cell, member] : llvm::zip_equal(line, members)) {
      if (member.tensor.rank() != members[0].tensor.rank() ||
          nn::pick(member.pieceShape(), others) != nn::pick(members[0].pieceShape(), others)) {
        return false;
      }
      const Run run = runOf(cell, axis);
      dist::Factor own{0, {axis}, dist::Blocks(mesh_.getSizes()[axis], 0)};
      std::fill_n(own.blocks.begin() + run.begin, run.length, member.pieceShape()[dim]);
      whole.blocks.resize(run.begin + run.length, member.pieceShape()[dim]);
      const Tensor moved = moveDim(member.tensor, position, at);
      Shape shape = nn::pick(moved.shape(), nn::otherDims(moved.rank(), at));
      shape[at] *= run.length;
      parts.push_back(markDim(nn::reshape(moved, shape), at, own));
    }
    const Tensor all = parts.size() == 1 ? parts[0] : markDim(concat(parts, at), at, whole);
    for (const int64_t cell : line) stacks[cell] = {all, varies};
  }
  return true;
}

bool Grid::join(Stacks& stacks, int64_t dim, const Axes& axes) const {
  return llvm::all_of(llvm::reverse(axes), [&](int axis) {
    return mesh_.getSizes()[axis] == 1 || joinOver(stacks, dim, axis);
  });
}

bool Grid::reduce(Stacks& stacks, nn::Reduction kind, int axis) const {
  if (mesh_.getSizes()[axis] == 1) return true;
  // One reduction over all the members is one collective, and shares a tie's gradient equally.
  for (Stack& stack : stacks) stack = reshape(stack, nn::joined(1, stack.pieceShape()));
  if (!joinOver(stacks, 0, axis)) return false;
  const bool isMean = kind == nn::Reduction::Avg;
  for (Stack& stack : stacks) {
    stack.tensor =
        isMean ? mean(stack.tensor, stack.lead()) : nn::reduce(kind, stack.tensor, stack.lead());
  }
  return true;
}

}  // namespace meshwright
