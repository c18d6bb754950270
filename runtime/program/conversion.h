// Copies elements from one type to another.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/program/program.pb.h"

namespace meshwright {

// Whether `to` is of the same kind as `from`, integer or float, and holds all of its values.
bool convertsExactly(program::DataType from, program::DataType to);

// Whether state of type `to` takes values of type `from`: exactly, or as 16-bit floats take float32
// and each other, rounded to nearest even.
bool setsState(program::DataType from, program::DataType to);

// For types of which setsState() holds. Neither buffer need be aligned.
void convertElements(int64_t count, program::DataType sourceType, const std::byte* source,
                     program::DataType destinationType, std::byte* destination);

}  // namespace meshwright
