// Moves elements between parts of a tensor, whatever their layouts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runtime/io/checksums.h"
#include "runtime/io/tensor_set.h"
#include "runtime/program/conversion.h"
#include "runtime/program/portion.h"

namespace meshwright {

// The elements of a portion of a tensor. The shape of `values` does not matter.
struct TensorPiece {
  Portion portion;
  HostTensor values;
  std::shared_ptr<const CheckedBytes> checksums;  // Of stored bytes that include the values.
};

struct HeldPortion {
  Portion portion;
  std::vector<int> ranks;  // All that hold it, in the order of the mesh.
};

// The distinct portions that are not empty. Together they hold each element once.
std::vector<HeldPortion> distinctPortions(const program::Program& program,
                                          const program::Tensor& tensor);

// Whether `parts` are well formed, and form a grid that holds each element of `shape` once.
bool partsTile(std::span<const TensorPart> parts, std::span<const int64_t> shape);
// Whether their blocks are such a grid, and the ranges in each block hold each of its elements
// once.
bool portionsTile(std::span<const Portion> portions, std::span<const int64_t> shape);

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
void forEachSharedRun(const Portion& source, const Portion& destination,
                      absl::FunctionRef<void(const ElementRun&)> visit);

// Copies a run, converting it. Neither buffer need be aligned.
void copyRun(const ElementRun& run, program::DataType sourceType, const std::byte* source,
             program::DataType destinationType, std::byte* destination);

// Verifies the checksums of what copyShared() would read.
absl::Status verifyShared(const TensorPiece& piece, const Portion& portion);

// Copies the elements of `piece` that `portion` has into `destination`, the storage of `portion`.
// Pages of a mapped file are let go once they have been read.
void copyShared(const TensorPiece& piece, const Portion& portion, program::DataType type,
                std::span<std::byte> destination);

// A whole tensor from pieces that cover it.
absl::StatusOr<HostTensor> assemble(std::span<const TensorPiece> pieces, program::DataType type,
                                    std::span<const int64_t> shape);

}  // namespace meshwright
