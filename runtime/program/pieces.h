// Moves elements between parts of a tensor, whatever their layouts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runtime/io/tensor_set.h"
#include "runtime/program/layout.h"

namespace meshwright {

// The elements of a part of a tensor.
struct TensorPiece {
  TensorPart part;
  HostTensor values;
};

// A part of a tensor, and the first rank of its mesh that holds it.
struct OwnedPart {
  TensorPart part;
  int rank = 0;
};

// The distinct parts that are not empty. Together they hold each element once.
std::vector<OwnedPart> distinctParts(const program::Program& program,
                                     const program::Tensor& tensor);

// Whether `parts` are well formed, and form a grid that holds each element of `shape` once.
bool partsTile(std::span<const TensorPart> parts, std::span<const int64_t> shape);

// Elements that are consecutive in the storage of two parts.
struct ElementRun {
  int64_t source = 0;
  int64_t destination = 0;
  int64_t count = 0;

  bool operator==(const ElementRun&) const = default;
};

// Visits the elements that two parts of a tensor share, in order, in runs as long as can be.
void forEachSharedRun(const TensorPart& source, const TensorPart& destination,
                      absl::FunctionRef<void(const ElementRun&)> visit);

// Whether `to` is of the same kind as `from`, integer or float, and holds all of its values.
bool convertsExactly(program::DataType from, program::DataType to);

// Copies a run, converting it. Neither buffer need be aligned.
void copyRun(const ElementRun& run, program::DataType sourceType, const std::byte* source,
             program::DataType destinationType, std::byte* destination);

// Copies the elements of `piece` that `part` holds into `destination`, the storage of `part`.
void copyShared(const TensorPiece& piece, const TensorPart& part, program::DataType type,
                std::span<std::byte> destination);

}  // namespace meshwright
