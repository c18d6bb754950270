#include "runtime/program/data_type.h"

#include <algorithm>
#include <array>

namespace meshwright {
namespace {

enum class Family : uint8_t { kOther, kInteger, kFloat };

struct TypeFacts {
  program::DataType type;
  int64_t width;
  Family family;
  std::string_view name;
  std::string_view code;
};

constexpr TypeFacts kUnknown = {program::DATA_TYPE_UNSPECIFIED, 0, Family::kOther, "unknown", "?"};
constexpr auto kTypes = std::to_array<TypeFacts>({
    {program::BOOL, 1, Family::kOther, "bool", "BOOL"},
    {program::I8, 1, Family::kInteger, "int8", "I8"},
    {program::U8, 1, Family::kInteger, "uint8", "U8"},
    {program::I16, 2, Family::kInteger, "int16", "I16"},
    {program::I32, 4, Family::kInteger, "int32", "I32"},
    {program::I64, 8, Family::kInteger, "int64", "I64"},
    {program::F16, 2, Family::kFloat, "float16", "F16"},
    {program::BF16, 2, Family::kFloat, "bfloat16", "BF16"},
    {program::F32, 4, Family::kFloat, "float32", "F32"},
    {program::F64, 8, Family::kFloat, "float64", "F64"},
});

const TypeFacts& factsOf(program::DataType type) {
  const auto* found = std::ranges::find(kTypes, type, &TypeFacts::type);
  return found == kTypes.end() ? kUnknown : *found;
}

}  // namespace

int64_t byteWidth(program::DataType type) { return factsOf(type).width; }
std::string_view dataTypeName(program::DataType type) { return factsOf(type).name; }
std::string_view dataTypeCode(program::DataType type) { return factsOf(type).code; }
bool isFloatingPoint(program::DataType type) { return factsOf(type).family == Family::kFloat; }
bool isIntegral(program::DataType type) { return factsOf(type).family == Family::kInteger; }

std::optional<program::DataType> dataTypeFromCode(std::string_view code) {
  const auto* found = std::ranges::find(kTypes, code, &TypeFacts::code);
  if (found == kTypes.end()) return std::nullopt;
  return found->type;
}

std::optional<int64_t> checkedByteSize(int64_t width, std::span<const int64_t> shape) {
  // Zeros are left out of the product, so that the strides of an empty tensor fit too.
  int64_t bytes = width;
  bool empty = false;
  for (int64_t size : shape) {
    if (size < 0) return std::nullopt;
    empty |= size == 0;
    if (size > 0 && __builtin_mul_overflow(bytes, size, &bytes)) return std::nullopt;
  }
  return empty ? 0 : bytes;
}

}  // namespace meshwright
