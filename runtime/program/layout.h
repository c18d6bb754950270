// Which indices of a tensor a rank holds. The compiler, the data reader and checkpoints all ask
// here.
//
// The meshes and layouts must be well formed; validateProgram() checks those that come from a file.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "runtime/program/program.pb.h"

namespace meshwright {

// The indices [begin, end).
struct IndexRange {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t length() const { return end - begin; }
  auto operator<=>(const IndexRange&) const = default;
};

// Indices along one dimension: ascending, with no range empty and no two touching.
using IndexRanges = std::vector<IndexRange>;

// A part of a tensor: the product of a set of indices per dimension. It is stored dense and
// row-major, with the indices in ascending order.
using TensorPart = std::vector<IndexRanges>;

// Nothing if the mesh does not hold the rank.
std::optional<std::vector<int64_t>> meshCoordinates(const program::Mesh& mesh, int rank);

// The indices that `rank` holds of a dimension of `size`; none if the mesh does not hold the rank.
IndexRanges heldRanges(const program::Mesh& mesh, const program::DimLayout& layout, int64_t size,
                       int rank);

TensorPart heldPart(const program::Program& program, const program::Tensor& tensor, int rank);
TensorPart wholePart(std::span<const int64_t> shape);

std::vector<int64_t> partShape(const TensorPart& part);
int64_t partElements(const TensorPart& part);

std::vector<int64_t> globalShape(const program::Tensor& tensor);
std::vector<int64_t> localShape(const program::Program& program, const program::Tensor& tensor,
                                int rank);

}  // namespace meshwright
