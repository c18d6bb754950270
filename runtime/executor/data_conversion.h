// Gives data the type of a program's input, if that loses nothing but rounding.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "runtime/io/tensor_set.h"

namespace meshwright {

struct UnfitElement {
  int64_t index = 0;  // In the whole tensor, row-major.
  std::string value;
};

// Writes `count` elements of `source`, from `first` on, as `type`. Stops at one that is too large
// for it, or has a fraction where it is an integer type. `source` has an elementWidth().
std::optional<UnfitElement> convertData(const HostTensor& source, int64_t first, int64_t count,
                                        program::DataType type, std::byte* destination);

}  // namespace meshwright
