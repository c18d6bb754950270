// Parses the JSON at the start of a safetensors file.
#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/io/tensor_set.h"

namespace meshwright {

inline constexpr std::string_view kSafetensorsMetadata = "__metadata__";

struct SafetensorsOutline {
  // The bytes [begin, end) after the header, which are as many as the tensor needs.
  struct Place {
    TensorSet::iterator tensor;
    int64_t begin = 0;
    int64_t end = 0;
  };

  TensorSet tensors;  // Without data.
  std::vector<Place> places;
};

// `text` starts with '{'.
absl::StatusOr<SafetensorsOutline> parseSafetensorsHeader(std::string_view text);

}  // namespace meshwright
