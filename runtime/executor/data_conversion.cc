#include "runtime/executor/data_conversion.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "absl/strings/str_format.h"
#include "runtime/program/element_type.h"

namespace meshwright {
namespace {

// Every element passes through one of these, which holds it exactly.
template <typename T>
using Wide = std::conditional_t<!std::is_integral_v<T>, double,
                                std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>;

template <typename To, typename From>
bool narrow(From value, bool toBool, To& result) {
  if constexpr (!std::is_integral_v<To>) {
    using Between = std::conditional_t<std::is_same_v<To, double>, double, float>;
    result = static_cast<To>(static_cast<Between>(value));
    return !std::isinf(static_cast<Between>(result)) || std::isinf(static_cast<double>(value));
  } else if constexpr (std::is_integral_v<From>) {
    result = static_cast<To>(value);
    return std::in_range<To>(value) && (!toBool || result <= 1);
  } else {
    const bool isWhole = std::trunc(value) == value && value >= -0x1p63 && value < 0x1p63;
    return isWhole && narrow(static_cast<int64_t>(value), toBool, result);
  }
}

template <typename From, typename To>
std::optional<UnfitElement> convert(const std::byte* source, int64_t first, int64_t count,
                                    bool toBool, std::byte* destination) {
  for (int64_t i = 0; i < count; ++i) {
    From from;
    std::memcpy(&from, source + ((first + i) * sizeof from), sizeof from);
    const auto value = static_cast<Wide<From>>(from);  // NOLINT(bugprone-signed-char-misuse)
    To to;
    if (!narrow(value, toBool, to)) {
      if constexpr (std::is_integral_v<From>) return UnfitElement{first + i, std::to_string(value)};
      return UnfitElement{first + i, absl::StrFormat("%.9g", static_cast<double>(value))};
    }
    std::memcpy(destination + (i * sizeof to), &to, sizeof to);
  }
  return std::nullopt;
}

}  // namespace

std::optional<UnfitElement> convertData(const HostTensor& source, int64_t first, int64_t count,
                                        program::DataType type, std::byte* destination) {
  const int64_t width = elementWidth(source);
  if (source.type == type) {
    std::memcpy(destination, source.data.data() + (first * width), count * width);
    return std::nullopt;
  }
  const auto from = [&]<typename From>(std::type_identity<From>) {
    return visitElementType(type, [&]<typename To>(std::type_identity<To>) {
      return convert<From, To>(source.data.data(), first, count, type == program::BOOL,
                               destination);
    });
  };
  if (source.foreignType.empty()) return visitElementType(source.type, from);
  if (width == 2) return from(std::type_identity<uint16_t>());
  return width == 4 ? from(std::type_identity<uint32_t>()) : from(std::type_identity<uint64_t>());
}

}  // namespace meshwright
