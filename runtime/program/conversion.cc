#include "runtime/program/conversion.h"

#include <cstring>

#include "runtime/program/data_type.h"
#include "runtime/program/element_type.h"

namespace meshwright {
namespace {

template <typename From, typename To>
void convert(const std::byte* source, std::byte* destination, int64_t count) {
  constexpr bool kFloats = !std::is_integral_v<From> && !std::is_integral_v<To>;
  constexpr bool kIntegers = std::is_integral_v<From> && std::is_integral_v<To>;
  if constexpr ((kFloats && sizeof(From) <= sizeof(float)) ||
                (kIntegers && sizeof(From) < sizeof(To))) {
    using Between = std::conditional_t<kFloats, float, To>;
    for (int64_t i = 0; i < count; ++i) {
      From from;
      std::memcpy(&from, source + (i * sizeof from), sizeof from);
      // NOLINTNEXTLINE(bugprone-signed-char-misuse)
      const auto to = static_cast<To>(static_cast<Between>(from));
      std::memcpy(destination + (i * sizeof to), &to, sizeof to);
    }
  }
}

}  // namespace

bool convertsExactly(program::DataType from, program::DataType to) {
  const bool sameKind =
      (isIntegral(from) && isIntegral(to)) || (isFloatingPoint(from) && isFloatingPoint(to));
  return from == to || (sameKind && byteWidth(from) < byteWidth(to));
}

bool setsState(program::DataType from, program::DataType to) {
  return convertsExactly(from, to) ||
         (isFloatingPoint(from) && isFloatingPoint(to) && from != program::F64);
}

void convertElements(int64_t count, program::DataType sourceType, const std::byte* source,
                     program::DataType destinationType, std::byte* destination) {
  if (sourceType == destinationType) {
    std::memcpy(destination, source, count * byteWidth(sourceType));
    return;
  }
  visitElementType(sourceType, [&]<typename From>(std::type_identity<From>) {
    visitElementType(destinationType, [&]<typename To>(std::type_identity<To>) {
      convert<From, To>(source, destination, count);
    });
  });
}

}  // namespace meshwright
