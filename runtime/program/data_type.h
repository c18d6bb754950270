// Sizes and names of element types.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "runtime/program/program.pb.h"

namespace meshwright {

// 0 for a value that names no type.
int64_t byteWidth(program::DataType type);

// As NumPy spells it: "float32".
std::string_view dataTypeName(program::DataType type);

// As safetensors spells it: "F32".
std::string_view dataTypeCode(program::DataType type);
std::optional<program::DataType> dataTypeFromCode(std::string_view code);

bool isFloatingPoint(program::DataType type);
// Not BOOL.
bool isIntegral(program::DataType type);

// `width` times the product of `shape`; nothing if a size is negative or the product overflows.
std::optional<int64_t> checkedByteSize(int64_t width, std::span<const int64_t> shape);

}  // namespace meshwright
