// setp and testp.
#include <cmath>

#include "tests/emulator/ptx/statement.h"
#include "tests/emulator/ptx/warp.h"

namespace meshwright::ptx {
namespace {

// All are false if either side is NaN.
template <typename T>
Handler chooseOrdered(Statement& s) {
  const auto isEither = [&](std::string_view name, std::string_view unsignedName) {
    return s.accept(name) || (std::is_unsigned_v<T> && s.accept(unsignedName));
  };
  if (s.accept("eq")) return lanewise([](T a, T b) { return a == b; });
  if (s.accept("ne")) return lanewise([](T a, T b) { return a < b || b < a; });
  if (isEither("lt", "lo")) return lanewise([](T a, T b) { return a < b; });
  if (isEither("le", "ls")) return lanewise([](T a, T b) { return a <= b; });
  if (isEither("gt", "hi")) return lanewise([](T a, T b) { return a > b; });
  if (isEither("ge", "hs")) return lanewise([](T a, T b) { return a >= b; });
  return nullptr;
}

template <typename T>
Handler chooseFloat(Statement& s) {
  if (s.accept("equ")) return lanewise([](T a, T b) { return !(a < b || b < a); });
  if (s.accept("neu")) return lanewise([](T a, T b) { return a != b; });
  if (s.accept("ltu")) return lanewise([](T a, T b) { return !(a >= b); });
  if (s.accept("leu")) return lanewise([](T a, T b) { return !(a > b); });
  if (s.accept("gtu")) return lanewise([](T a, T b) { return !(a <= b); });
  if (s.accept("geu")) return lanewise([](T a, T b) { return !(a < b); });
  if (s.accept("num")) return lanewise([](T a, T b) { return !std::isunordered(a, b); });
  if (s.accept("nan")) return lanewise([](T a, T b) { return std::isunordered(a, b); });
  return chooseOrdered<T>(s);
}

template <typename T>
Handler chooseClass(Statement& s) {
  if (s.accept("finite")) return lanewise([](T a) { return std::isfinite(a); });
  if (s.accept("infinite")) return lanewise([](T a) { return std::isinf(a); });
  if (s.accept("number")) return lanewise([](T a) { return !std::isnan(a); });
  if (s.accept("notanumber")) return lanewise([](T a) { return std::isnan(a); });
  return nullptr;
}

}  // namespace

bool decodeComparison(Statement& s) {
  const Type type = s.instruction.type;
  if (s.name == "testp")
    return s.emit(withFloat(type, [&]<typename T>(T) { return chooseClass<T>(s); }), 1);
  if (type.isFloat())
    return s.emit(withFloat(type, [&]<typename T>(T) { return chooseFloat<T>(s); }), 2);
  return s.emit(withInteger(type, [&]<typename T>(T) { return chooseOrdered<T>(s); }), 2);
}

}  // namespace meshwright::ptx
