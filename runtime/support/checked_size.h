// Arithmetic on sizes that come from files.
#pragma once

#include <cstdint>
#include <optional>

namespace meshwright {

// Each gives nothing if an operand is missing or negative, or if the result overflows. So they
// nest: checkedSum(offset, checkedProduct(count, width)).

inline std::optional<int64_t> checkedSum(std::optional<int64_t> a, std::optional<int64_t> b) {
  int64_t sum = 0;
  if (!a || !b || *a < 0 || *b < 0 || __builtin_add_overflow(*a, *b, &sum)) return std::nullopt;
  return sum;
}

inline std::optional<int64_t> checkedProduct(std::optional<int64_t> a, std::optional<int64_t> b) {
  int64_t product = 0;
  if (!a || !b || *a < 0 || *b < 0 || __builtin_mul_overflow(*a, *b, &product)) return std::nullopt;
  return product;
}

}  // namespace meshwright
