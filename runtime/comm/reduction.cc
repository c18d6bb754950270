#include "runtime/comm/reduction.h"

#include <array>
#include <cmath>
#include <type_traits>

#include "runtime/program/element_type.h"

namespace meshwright {
namespace {

using program::Start;

template <typename T>
using Accumulator = std::conditional_t<std::is_integral_v<T> || sizeof(T) >= 4, T, float>;

template <Start::Reduction kReduction, typename T>
T combine(T a, T b) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  if constexpr (kReduction == Start::SUM) return static_cast<T>(Wrapping(a) + Wrapping(b));
  if constexpr (kReduction == Start::PROD) return static_cast<T>(Wrapping(a) * Wrapping(b));
  if constexpr (kReduction == Start::MAX) return a > b || std::isnan(a) ? a : b;
  if constexpr (kReduction == Start::MIN) return a < b || std::isnan(a) ? a : b;
}

// Works in blocks so small that all the buffers stream through the cache together, once.
template <typename T, Start::Reduction kReduction>
void reduce(std::span<std::byte* const> sources, int64_t sourceOffset,
            std::span<std::byte* const> destinations, int64_t destinationOffset, int64_t count) {
  using Wide = Accumulator<T>;
  constexpr int64_t kBlock = 128 / sizeof(Wide);
  const auto reduceBlock = [&](int64_t first, auto length) {
    std::array<Wide, kBlock> block;
    const T* head = reinterpret_cast<const T*>(sources.front()) + sourceOffset + first;
    for (int64_t i = 0; i < length; ++i) block[i] = static_cast<Wide>(head[i]);
    for (const std::byte* source : sources.subspan(1)) {
      const T* from = reinterpret_cast<const T*>(source) + sourceOffset + first;
      for (int64_t i = 0; i < length; ++i) {
        block[i] = combine<kReduction>(block[i], static_cast<Wide>(from[i]));
      }
    }
    for (std::byte* destination : destinations) {
      T* to = reinterpret_cast<T*>(destination) + destinationOffset + first;
      for (int64_t i = 0; i < length; ++i) to[i] = static_cast<T>(block[i]);
    }
  };
  int64_t first = 0;
  // A constant length keeps the block in vector registers.
  for (; first + kBlock <= count; first += kBlock) {
    reduceBlock(first, std::integral_constant<int64_t, kBlock>());
  }
  if (first < count) reduceBlock(first, count - first);
}

}  // namespace

Reducer findReducer(program::DataType type, Start::Reduction reduction) {
  if (type == program::BOOL && reduction == Start::SUM) reduction = Start::MAX;
  return visitElementType(type, [&]<typename T>(std::type_identity<T>) -> Reducer {
    switch (reduction) {
      case Start::MAX:
        return reduce<T, Start::MAX>;
      case Start::MIN:
        return reduce<T, Start::MIN>;
      case Start::PROD:
        return reduce<T, Start::PROD>;
      default:
        return reduce<T, Start::SUM>;
    }
  });
}

}  // namespace meshwright
