// The 16-bit floating-point types, as storage for values that are computed in float.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace meshwright {

using Float16 = _Float16;

class BFloat16 {
 public:
  BFloat16() = default;
  // Rounds to nearest, ties to even.
  explicit BFloat16(float value) {
    constexpr uint16_t kQuietNan = 0x7fc0;
    const auto wide = std::bit_cast<uint32_t>(value);
    bits_ = std::isnan(value) ? kQuietNan : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  // NOLINTNEXTLINE(google-explicit-constructor): widening is exact, as for built-in types.
  operator float() const { return std::bit_cast<float>(uint32_t{bits_} << 16); }

 private:
  uint16_t bits_;
};

}  // namespace meshwright
