// Stored tensors that are to set one tied weight.
#pragma once

#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "runtime/program/pieces.h"

namespace meshwright {

struct TiedCopy {
  std::string_view name;
  std::span<const int64_t> shape;
  std::span<const TensorPiece> pieces;
};

// Refuses copies whose values differ. It reads them a part at a time.
absl::Status checkCopiesAgree(const TiedCopy& first, const TiedCopy& second);

}  // namespace meshwright
