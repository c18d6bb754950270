// The vectors of the instruction set MW_TILES, for which this file is being compiled.
//
// Code here calls no inline function of another namespace that might stay out of line: the linker
// could pick this copy of it for a processor that lacks the instructions.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#include "runtime/cpu/tiles/kernels.h"

#if defined(__AVX2__)
#include <immintrin.h>
#endif

namespace meshwright::cpu::MW_TILES {

// MW_TILES_LANES lets a test run the code for wide vectors on any processor.
#if defined(MW_TILES_LANES)
constexpr int64_t kLanes = MW_TILES_LANES;
#elif defined(__AVX512F__)
constexpr int64_t kLanes = 16;
#elif defined(__AVX2__)
constexpr int64_t kLanes = 8;
#else
constexpr int64_t kLanes = 4;
#endif

using Vector = float __attribute__((vector_size(4 * kLanes)));
using Integers = int32_t __attribute__((vector_size(4 * kLanes)));
using Bits = uint32_t __attribute__((vector_size(4 * kLanes)));
using HalfBits = uint16_t __attribute__((vector_size(2 * kLanes)));

struct Bf16 {
  uint16_t bits;
};
struct F16 {
  uint16_t bits;
};

constexpr int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
constexpr int64_t greater(int64_t a, int64_t b) { return a < b ? b : a; }
constexpr int64_t divideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t roundUp(int64_t a, int64_t b) { return divideUp(a, b) * b; }

template <typename To, typename From>
To bitsAs(From value) {
  return __builtin_bit_cast(To, value);
}

inline Vector splat(float value) { return value - Vector{}; }

inline Integers laneNumbers() {
  Integers numbers{};
  for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

inline Vector load(const float* source) {
  Vector value;
  std::memcpy(&value, source, sizeof(value));
  return value;
}

inline Vector load(const Bf16* source) {
  HalfBits halves;
  std::memcpy(&halves, source, sizeof(halves));
  return bitsAs<Vector>(__builtin_convertvector(halves, Bits) << 16);
}

inline Vector load(const F16* source) {
  HalfBits halves;
  std::memcpy(&halves, source, sizeof(halves));
#if defined(__AVX512F__)
  return _mm512_cvtph_ps(bitsAs<__m256i>(halves));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(bitsAs<__m128i>(halves));
#else
  // Scaling moves the exponent's bias, for subnormal numbers too.
  const Bits bits = __builtin_convertvector(halves, Bits);
  const Bits magnitude = (bits & 0x7FFF) << 13;
  const Bits finite = bitsAs<Bits>(bitsAs<Vector>(magnitude) * 0x1p112F);
  const Bits isSpecial = bitsAs<Bits>((bits & 0x7C00) == 0x7C00);
  return bitsAs<Vector>(finite | (isSpecial & 0x7F800000) | ((bits & 0x8000) << 16));
#endif
}

inline void store(float* destination, Vector value) {
  std::memcpy(destination, &value, sizeof(value));
}

// The first `count` lanes, from 0 to kLanes, and zeros. Nothing past them is touched.
template <typename Number>
Vector loadFirst(const Number* source, int64_t count) {
  Number copy[kLanes] = {};
  std::memcpy(copy, source, count * sizeof(Number));
  return load(copy);
}

#if defined(__AVX512F__)
inline __mmask16 firstLanes(int64_t count) { return static_cast<__mmask16>((1U << count) - 1); }
inline Vector loadFirst(const float* source, int64_t count) {
  return _mm512_maskz_loadu_ps(firstLanes(count), source);
}
#elif defined(__AVX2__)
inline __m256i firstLanes(int64_t count) {
  return bitsAs<__m256i>(laneNumbers() < static_cast<int32_t>(count));
}
inline Vector loadFirst(const float* source, int64_t count) {
  return _mm256_maskload_ps(source, firstLanes(count));
}
#endif

inline void storeFirst(float* destination, Vector value, int64_t count) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(destination, firstLanes(count), value);
#elif defined(__AVX2__)
  _mm256_maskstore_ps(destination, firstLanes(count), value);
#else
  std::memcpy(destination, &value, count * sizeof(float));
#endif
}

// Calls `use` with the matrix's data as a pointer to float, Bf16 or F16.
template <typename Use>
void withNumbers(const MatrixView& matrix, Use use) {
  if (matrix.element == Element::kF32) return use(static_cast<const float*>(matrix.data));
  if (matrix.element == Element::kBf16) return use(static_cast<const Bf16*>(matrix.data));
  return use(static_cast<const F16*>(matrix.data));
}

constexpr int64_t bytesPer(Element element) { return element == Element::kF32 ? 4 : 2; }

// The part of `matrix` from that element on.
inline MatrixView from(MatrixView matrix, int64_t row, int64_t column) {
  matrix.data = static_cast<const std::byte*>(matrix.data) +
                (row * matrix.rowStride + column * matrix.columnStride) * bytesPer(matrix.element);
  return matrix;
}

inline MatrixView transposed(const MatrixView& matrix) {
  return {matrix.data, matrix.element, matrix.columnStride, matrix.rowStride};
}

}  // namespace meshwright::cpu::MW_TILES
