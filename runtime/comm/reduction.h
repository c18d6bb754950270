// Elementwise reduction of buffers in the host's memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/program/program.pb.h"

namespace meshwright {

// Combines `count` elements of each source, from left to right, and writes the result to each
// destination. A destination may be one of the sources. All are aligned for the type.
using Reducer = void (*)(std::span<std::byte* const> sources, int64_t sourceOffset,
                         std::span<std::byte* const> destinations, int64_t destinationOffset,
                         int64_t count);

// Offsets count elements. 16-bit floats are combined in float32 and rounded once, integers wrap
// around, and a NaN wins a maximum or a minimum. For BOOL a sum is "or" and a product is "and".
Reducer findReducer(program::DataType type, program::Start::Reduction reduction);

}  // namespace meshwright
