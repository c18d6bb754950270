// The floating-point types that the libraries' stand-ins take.
#pragma once

#include <library_types.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "runtime/support/half.h"

namespace meshwright::emulator {

inline bool isHalf(cudaDataType type) { return type == CUDA_R_16F || type == CUDA_R_16BF; }

// Keeps ten bits of the fraction, rounding to nearest with ties away from zero.
inline float toTf32(float value) {
  if (!std::isfinite(value)) return value;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000) & ~uint32_t{0x1fff});
}

// Calls `visit(std::type_identity<T>())`.
auto visitFloatType(cudaDataType type, auto visit) {
  if (type == CUDA_R_16F) return visit(std::type_identity<Float16>());
  if (type == CUDA_R_16BF) return visit(std::type_identity<BFloat16>());
  if (type == CUDA_R_64F) return visit(std::type_identity<double>());
  return visit(std::type_identity<float>());
}

inline uint64_t bytesOf(cudaDataType type) {
  return visitFloatType(type, []<typename T>(std::type_identity<T>) { return sizeof(T); });
}

inline double readFloat(cudaDataType type, const void* data, uint64_t index) {
  return visitFloatType(type, [&]<typename T>(std::type_identity<T>) {
    return static_cast<double>(static_cast<const T*>(data)[index]);
  });
}

// A 16-bit float is rounded from float32, in which it was computed.
inline void writeFloat(cudaDataType type, void* data, uint64_t index, double value) {
  visitFloatType(type, [&]<typename T>(std::type_identity<T>) {
    using Computed = std::conditional_t<std::is_same_v<T, double>, double, float>;
    static_cast<T*>(data)[index] = static_cast<T>(static_cast<Computed>(value));
  });
}

}  // namespace meshwright::emulator
