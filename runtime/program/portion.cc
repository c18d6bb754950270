#include "runtime/program/portion.h"

#include <algorithm>

namespace meshwright {
namespace {

// The indices at the given positions among `indices`.
IndexRanges indicesAt(const IndexRanges& indices, IndexRange positions) {
  IndexRanges chosen;
  int64_t passed = 0;
  for (const IndexRange& range : indices) {
    const int64_t begin = std::max<int64_t>(positions.begin - passed, 0);
    const int64_t end = std::min(positions.end - passed, range.length());
    if (begin < end) chosen.push_back({range.begin + begin, range.begin + end});
    passed += range.length();
  }
  return chosen;
}

}  // namespace

Portion Portion::slice(int64_t first, int64_t count) const {
  return {block, {range.begin + first, range.begin + first + std::min(count, elements() - first)}};
}

Portion allOf(TensorPart block) {
  const int64_t elements = partElements(block);
  return {std::move(block), {0, elements}};
}

Portion heldPortion(const program::Program& program, const program::Tensor& tensor, int rank) {
  const program::Mesh& mesh = program.meshes(tensor.mesh());
  const auto coordinates = meshCoordinates(mesh, rank);
  Portion held = allOf(heldPart(program, tensor, rank));
  if (!coordinates) {
    held.range = {};
  } else if (tensor.has_flat()) {
    held.range = flatPlace(mesh, tensor.flat(), *coordinates, held.elements()).range;
  }
  return held;
}

FlatPlace flatPlace(const program::Mesh& mesh, const program::Tensor::Flat& flat,
                    std::span<const int64_t> coordinates, int64_t blockElements) {
  int64_t cut = 0;
  for (int axis : flat.axes()) cut = (cut * mesh.axes(axis).size()) + coordinates[axis];
  const int64_t first = flat.cuts(static_cast<int>(cut)) - flat.position();
  const int64_t last = flat.cuts(static_cast<int>(cut + 1)) - flat.position();
  const IndexRange range{std::max<int64_t>(first, 0), std::min(last, blockElements)};
  return range.begin < range.end ? FlatPlace{range, range.begin - first} : FlatPlace();
}

std::vector<Box> boxesOf(const Portion& portion) {
  if (portion.elements() == 0) return {};
  if (portion.elements() == partElements(portion.block)) return {{portion.block}};
  const std::vector<int64_t> shape = partShape(portion.block);
  std::vector<Box> boxes;
  for (int64_t position = portion.range.begin; position < portion.range.end;) {
    // Each box runs along the outermost dimension of which whole steps start here and fit.
    Box& box = boxes.emplace_back(Box{portion.block, position - portion.range.begin});
    int64_t stride = partElements(portion.block);
    for (size_t dim = 0;; ++dim) {
      stride /= shape[dim];
      const int64_t index = position / stride % shape[dim];
      const int64_t fit = position % stride == 0 ? (portion.range.end - position) / stride : 0;
      const int64_t steps = std::min(fit, shape[dim] - index);
      box.part[dim] = indicesAt(box.part[dim], {index, index + std::max<int64_t>(steps, 1)});
      position += steps * stride;
      if (steps > 0) break;
    }
  }
  return boxes;
}

}  // namespace meshwright
