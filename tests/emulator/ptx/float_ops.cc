// Floating-point arithmetic. The approximate instructions are more exact here than on a GPU.
#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/emulator/ptx/statement.h"
#include "tests/emulator/ptx/warp.h"

namespace meshwright::ptx {
namespace {

// A NaN loses to a number, and -0 is less than +0.
template <typename T>
T minimum(T a, T b) {
  return a < b || std::isnan(b) || (a == b && std::signbit(a)) ? a : b;
}

template <typename T>
T maximum(T a, T b) {
  return -minimum(-a, -b);
}

template <typename T>
T unlessNan(T a, T b, T result) {
  return std::isunordered(a, b) ? std::numeric_limits<T>::quiet_NaN() : result;
}

// rcp.approx.ftz.f64 reads and writes only the upper word, as the seed of an iteration.
double upperWord(double a) { return fromBits<double>(toBits(a) >> 32 << 32); }

struct Operation {
  Handler handler = nullptr;
  size_t inputs = 0;
};

template <typename T>
Operation chooseApproximate(std::string_view name) {
  if (name == "div") return {lanewise([](T a, T b) { return a / b; }), 2};
  if (name == "sqrt") return {lanewise([](T a) { return std::sqrt(a); }), 1};
  if (name == "rsqrt") return {lanewise([](T a) { return 1 / std::sqrt(a); }), 1};
  if constexpr (std::is_same_v<T, double>) {
    if (name == "rcp") return {lanewise([](T a) { return upperWord(1 / upperWord(a)); }), 1};
  } else {
    if (name == "rcp") return {lanewise([](T a) { return 1 / a; }), 1};
    if (name == "ex2") return {lanewise([](T a) { return std::exp2(a); }), 1};
    if (name == "lg2") return {lanewise([](T a) { return std::log2(a); }), 1};
    if (name == "sin") return {lanewise([](T a) { return std::sin(a); }), 1};
    if (name == "cos") return {lanewise([](T a) { return std::cos(a); }), 1};
    if (name == "tanh") return {lanewise([](T a) { return std::tanh(a); }), 1};
  }
  return {};
}

template <typename T>
Operation choose(Statement& s) {
  const std::string_view name = s.name;
  if (s.accept("approx") || (name == "div" && s.accept("full"))) return chooseApproximate<T>(name);
  if (name == "neg") return {lanewise([](T a) { return -a; }), 1};
  if (name == "abs") return {lanewise([](T a) { return std::abs(a); }), 1};
  if (name == "copysign") return {lanewise([](T sign, T a) { return std::copysign(a, sign); }), 2};
  if (name == "min" && s.accept("NaN"))
    return {lanewise([](T a, T b) { return unlessNan(a, b, minimum(a, b)); }), 2};
  if (name == "max" && s.accept("NaN"))
    return {lanewise([](T a, T b) { return unlessNan(a, b, maximum(a, b)); }), 2};
  if (name == "min") return {lanewise([](T a, T b) { return minimum(a, b); }), 2};
  if (name == "max") return {lanewise([](T a, T b) { return maximum(a, b); }), 2};

  const bool isRounded = s.acceptRounding(s.instruction.rounding);
  if (name == "add") return {lanewise([](T a, T b) { return a + b; }), 2};
  if (name == "sub") return {lanewise([](T a, T b) { return a - b; }), 2};
  if (name == "mul") return {lanewise([](T a, T b) { return a * b; }), 2};
  if (!isRounded) return {};
  if (name == "fma") return {lanewise([](T a, T b, T c) { return std::fma(a, b, c); }), 3};
  if (name == "div") return {lanewise([](T a, T b) { return a / b; }), 2};
  if (name == "rcp") return {lanewise([](T a) { return 1 / a; }), 1};
  if (name == "sqrt") return {lanewise([](T a) { return std::sqrt(a); }), 1};
  return {};
}

}  // namespace

Handler flushSubnormal(Type type) {
  return withFloat(type, []<typename T>(T) {
    return lanewise([](T a) { return std::abs(a) < std::numeric_limits<T>::min() ? a * 0 : a; });
  });
}

Handler saturate(Type type) {
  return withFloat(type, []<typename T>(T) {
    return lanewise([](T a) { return a > 0 ? std::min<T>(a, 1) : 0; });
  });
}

bool decodeFloat(Statement& s) {
  Instruction& instruction = s.instruction;
  const Type type = instruction.type;
  const Operation operation = withFloat(type, [&]<typename T>(T) { return choose<T>(s); });
  if (!operation.handler || !s.bindOperands(operation.inputs)) return false;
  const bool flushes = s.accept("ftz");
  for (size_t i = 0; flushes && i < operation.inputs; ++i)
    instruction.in[i] = s.emitStep(flushSubnormal(type), s.newRegister(), {instruction.in[i]});
  if (!s.emit(operation.handler)) return false;
  const Slot result = instruction.out[0];
  if (flushes) s.emitStep(flushSubnormal(type), result, {result});
  if (s.accept("sat")) s.emitStep(saturate(type), result, {result});
  return true;
}

}  // namespace meshwright::ptx
