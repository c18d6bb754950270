#include "passes/partition/cut.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "passes/partition/local_ops.h"

namespace meshwright {

using nn::Tensor;

int64_t Cut::Side::startOf(int64_t block) const {
  return sumOf(ArrayRef(blocks).take_front(block));
}

Cut::Cut(const dist::Sharding& coarse, const dist::Sharding& fine, ArrayRef<dist::Axes> axesByDim,
         dist::Axes memberAxes, ArrayRef<int64_t> coordinates)
    : mesh_(coarse.mesh.getSizes()), memberAxes_(std::move(memberAxes)) {
  const Shape local = coarse.localShape(coordinates);
  for (auto [length, layout, cutting] : llvm::zip_equal(local, fine.dims, axesByDim)) {
    if (cutting.empty()) {
      addSide({{}, {length}});
      continue;
    }
    for (const dist::Factor& factor : layout) {
      Side side{{}, {factor.size}};
      for (const int axis : factor.axes) {
        if (llvm::is_contained(cutting, axis)) side.axes.push_back(axis);
      }
      if (!factor.axes.empty()) {
        const int64_t count = dist::extentOf(mesh_, side.axes);
        const int64_t first = dist::blockIndex(mesh_, factor, coordinates) / count * count;
        side.blocks = Shape(ArrayRef(factor.blocks).slice(first, count));
      }
      addSide(std::move(side));
    }
  }
}

void Cut::addSide(Side side) {
  if (!side.axes.empty() || sides_.empty() || !sides_.back().axes.empty()) {
    sides_.push_back(std::move(side));
  } else {
    sides_.back().blocks[0] *= side.blocks[0];
  }
}

Shape Cut::shape() const {
  Shape lengths;
  for (const Side& side : sides_) lengths.push_back(side.length());
  return lengths;
}

Shape Cut::blocksAt(ArrayRef<int64_t> coordinates) const {
  Shape blocks;
  for (const Side& side : sides_) {
    int64_t& block = blocks.emplace_back(0);
    for (const int axis : side.axes) block = (block * mesh_[axis]) + coordinates[axis];
  }
  return blocks;
}

Shape Cut::pieceShape(ArrayRef<int64_t> blocks) const {
  Shape lengths;
  for (auto [side, block] : llvm::zip_equal(sides_, blocks)) lengths.push_back(side.blocks[block]);
  return lengths;
}

void Cut::forEachPiece(function_ref<void(ArrayRef<int64_t>)> visit) const {
  Shape coordinates(mesh_.size());
  for (int64_t left = dist::extentOf(mesh_, memberAxes_); left > 0; --left) {
    visit(blocksAt(coordinates));
    for (const int axis : llvm::reverse(memberAxes_)) {
      if (++coordinates[axis] < mesh_[axis]) break;
      coordinates[axis] = 0;
    }
  }
}

Shape Cut::pieceElements() const {
  Shape counts;
  forEachPiece([&](ArrayRef<int64_t> blocks) { counts.push_back(elementsIn(pieceShape(blocks))); });
  return counts;
}

std::optional<int64_t> Cut::onlyCutSide() const {
  const auto* side = std::ranges::find(sides_, memberAxes_, &Side::axes);
  return side == sides_.end() ? std::nullopt : std::optional(side - sides_.begin());
}

bool Cut::isPackedAlready() const {
  const Shape lengths = shape();
  const std::optional<int64_t> side = onlyCutSide();
  return elementsIn(lengths) <= 1 || (side && elementsIn(ArrayRef(lengths).take_front(*side)) == 1);
}

bool Cut::isEven() const {
  return llvm::all_of(sides_, [](const Side& side) { return llvm::all_equal(side.blocks); });
}

std::pair<Shape, Shape> Cut::evenView() const {
  Shape view;
  Shape order(memberAxes_.size());
  for (const Side& side : sides_) {
    for (const int axis : side.axes) {
      order[llvm::find(memberAxes_, axis) - memberAxes_.begin()] = std::ssize(view);
      view.push_back(mesh_[axis]);
    }
    order.push_back(std::ssize(view));
    view.push_back(side.blocks[0]);
  }
  return {view, order};
}

Tensor Cut::pack(Tensor tile) const {
  if (isPackedAlready()) return flattened(tile);
  if (isEven()) {
    const auto [view, order] = evenView();
    return flattened(transpose(reshape(tile, view), order));
  }
  const Tensor whole = reshape(tile, shape());
  if (const auto side = onlyCutSide()) return packAlong(whole, *side, sides_[*side].blocks);
  SmallVector<Tensor> pieces;
  forEachPiece([&](ArrayRef<int64_t> blocks) {
    Shape starts;
    for (auto [side, block] : llvm::zip_equal(sides_, blocks)) {
      starts.push_back(side.startOf(block));
    }
    const Shape lengths = pieceShape(blocks);
    if (elementsIn(lengths) == 0) return;
    pieces.push_back(flattened(slice(whole, lengths, starts, Shape(starts.size(), 1))));
  });
  return concat(pieces, 0);
}

Tensor Cut::unpack(Tensor pieces) const {
  if (isPackedAlready()) return pieces;
  if (isEven()) {
    const auto [view, order] = evenView();
    return transpose(reshape(pieces, nn::pick(view, order)), invertPermutationVector(order));
  }
  if (const auto side = onlyCutSide()) {
    return unpackAlong(pieces, shape(), *side, sides_[*side].blocks);
  }
  Shape grid;
  for (const Side& side : sides_) grid.push_back(std::ssize(side.blocks));
  SmallVector<Tensor> boxes(elementsIn(grid));
  int64_t start = 0;
  forEachPiece([&](ArrayRef<int64_t> blocks) {
    const Shape lengths = pieceShape(blocks);
    boxes[mlir::linearize(blocks, computeStrides(grid))] =
        reshape(sliceDim(pieces, 0, start, elementsIn(lengths)), lengths);
    start += elementsIn(lengths);
  });
  return joinGrid(boxes, grid);
}

}  // namespace meshwright
