#include "runtime/program/layout.h"

#include <algorithm>
#include <numeric>

namespace meshwright {
namespace {

// The digits of `factor` that the rank at `coordinates` holds.
IndexRange heldBlock(const program::Mesh& mesh, const program::DimLayout::Factor& factor,
                     std::span<const int64_t> coordinates) {
  if (factor.axes().empty()) return {0, factor.size()};
  int64_t block = 0;
  for (int axis : factor.axes()) block = block * mesh.axes(axis).size() + coordinates[axis];
  const auto first = factor.blocks().begin();
  const int64_t begin = std::accumulate(first, first + block, int64_t{0});
  return {begin, begin + first[block]};
}

void append(IndexRanges& ranges, IndexRange range) {
  if (!ranges.empty() && ranges.back().end == range.begin) {
    ranges.back().end = range.end;
  } else {
    ranges.push_back(range);
  }
}

}  // namespace

std::optional<std::vector<int64_t>> meshCoordinates(const program::Mesh& mesh, int rank) {
  const bool isInOrder = rank >= 0 && rank < mesh.ranks_size() && mesh.ranks(rank) == rank;
  const auto found = isInOrder ? mesh.ranks().begin() + rank
                               : std::find(mesh.ranks().begin(), mesh.ranks().end(), rank);
  if (found == mesh.ranks().end()) return std::nullopt;
  int64_t position = found - mesh.ranks().begin();
  std::vector<int64_t> coordinates(mesh.axes_size());
  for (int axis = mesh.axes_size() - 1; axis >= 0; --axis) {
    coordinates[axis] = position % mesh.axes(axis).size();
    position /= mesh.axes(axis).size();
  }
  return coordinates;
}

IndexRanges heldRanges(const program::Mesh& mesh, const program::DimLayout& layout, int64_t size,
                       int rank) {
  const auto coordinates = meshCoordinates(mesh, rank);
  if (!coordinates || size == 0) return {};
  if (layout.factors().empty()) return {{0, size}};

  // The held values of the number that the digits so far make.
  IndexRanges prefixes = {{0, 1}};
  for (const program::DimLayout::Factor& factor : layout.factors()) {
    const IndexRange block = heldBlock(mesh, factor, *coordinates);
    if (block.length() == 0) return {};
    const int64_t radix = factor.size();
    IndexRanges longer;
    for (const IndexRange& prefix : prefixes) {
      if (block.length() == radix) {
        append(longer, {prefix.begin * radix, prefix.end * radix});
        continue;
      }
      for (int64_t value = prefix.begin; value < prefix.end; ++value) {
        append(longer, {value * radix + block.begin, value * radix + block.end});
      }
    }
    prefixes = std::move(longer);
  }
  return prefixes;
}

TensorPart heldPart(const program::Program& program, const program::Tensor& tensor, int rank) {
  TensorPart part;
  for (int dim = 0; dim < tensor.shape_size(); ++dim) {
    part.push_back(
        heldRanges(program.meshes(tensor.mesh()), tensor.layout(dim), tensor.shape(dim), rank));
  }
  return part;
}

TensorPart wholePart(std::span<const int64_t> shape) {
  TensorPart part;
  for (int64_t size : shape) part.push_back(size == 0 ? IndexRanges{} : IndexRanges{{0, size}});
  return part;
}

std::vector<int64_t> partShape(const TensorPart& part) {
  std::vector<int64_t> shape;
  for (const IndexRanges& ranges : part) {
    int64_t& size = shape.emplace_back(0);
    for (const IndexRange& range : ranges) size += range.length();
  }
  return shape;
}

int64_t partElements(const TensorPart& part) {
  int64_t elements = 1;
  for (int64_t size : partShape(part)) elements *= size;
  return elements;
}

std::vector<int64_t> globalShape(const program::Tensor& tensor) {
  return {tensor.shape().begin(), tensor.shape().end()};
}

std::vector<int64_t> localShape(const program::Program& program, const program::Tensor& tensor,
                                int rank) {
  return partShape(heldPart(program, tensor, rank));
}

}  // namespace meshwright
