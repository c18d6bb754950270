// cvt. Every float passes through a double, which holds it exactly.
#include <algorithm>
#include <cmath>

#include "runtime/support/half.h"
#include "tests/emulator/ptx/statement.h"
#include "tests/emulator/ptx/warp.h"

namespace meshwright::ptx {
namespace {

double readFloat(uint64_t bits, Type type) {
  if (type.kind == Type::kBrainFloat) return fromBits<float>(bits << 16);
  if (type.bits == 16) return static_cast<float>(std::bit_cast<Float16>(fromBits<uint16_t>(bits)));
  return type.bits == 32 ? fromBits<float>(bits) : fromBits<double>(bits);
}

// Rounds in the present mode.
template <typename T>
uint64_t writeFloat(T value, Type type) {
  if (type.kind == Type::kBrainFloat)
    return std::bit_cast<uint16_t>(BFloat16(static_cast<float>(value)));
  if (type.bits == 16) return std::bit_cast<uint16_t>(static_cast<Float16>(value));
  return type.bits == 32 ? toBits(static_cast<float>(value)) : toBits(static_cast<double>(value));
}

uint64_t clampTo(Type type, __int128 value) {
  const bool isSigned = type.kind == Type::kSigned;
  const __int128 limit = static_cast<__int128>(1) << (type.bits - isSigned);
  return std::clamp(value, isSigned ? -limit : 0, limit - 1);
}

uint64_t integerToInteger(uint64_t bits, Type from, Type to) {
  return extend(extend(bits, from), to);
}

uint64_t integerToClamped(uint64_t bits, Type from, Type to) {
  bits = extend(bits, from);
  return from.kind == Type::kSigned ? clampTo(to, fromBits<int64_t>(bits)) : clampTo(to, bits);
}

uint64_t integerToFloat(uint64_t bits, Type from, Type to) {
  bits = extend(bits, from);
  return from.kind == Type::kSigned ? writeFloat(fromBits<int64_t>(bits), to)
                                    : writeFloat(bits, to);
}

uint64_t floatToInteger(uint64_t bits, Type from, Type to) {
  const double value = std::nearbyint(readFloat(bits, from));
  if (std::isnan(value))
    return from.bits == 64 || to.bits == 64 ? extend(uint64_t{1} << (to.bits - 1), to) : 0;
  return clampTo(to, static_cast<__int128>(std::clamp(value, -0x1p64, 0x1p64)));
}

uint64_t floatToFloat(uint64_t bits, Type from, Type to) {
  return writeFloat(readFloat(bits, from), to);
}

uint64_t floatToWhole(uint64_t bits, Type from, Type to) {
  return writeFloat(std::nearbyint(readFloat(bits, from)), to);
}

template <uint64_t (*Convert)(uint64_t, Type, Type)>
void convert(const Instruction& instruction, Warp& warp, Lanes lanes) {
  const Row& source = warp.input(instruction.in[0]);
  Row& result = warp.output(instruction.out[0]);
  const Type from = instruction.sourceType;
  const Type to = instruction.type;
  forEachLane(lanes, [&](int lane) { result[lane] = Convert(source[lane], from, to); });
}

Handler choose(Statement& s, Type from, Type to) {
  int& rounding = s.instruction.rounding;
  if (from.isInteger() && to.isInteger())
    return s.accept("sat") ? convert<integerToClamped> : convert<integerToInteger>;
  if (from.isFloat() && s.acceptRounding(rounding, "i")) {
    if (to.isInteger()) return convert<floatToInteger>;
    return from == to ? convert<floatToWhole> : nullptr;
  }
  if (!to.isFloat()) return nullptr;
  const bool isRounded = s.acceptRounding(rounding);
  if (to.bits == 16 && rounding != FE_TONEAREST) return nullptr;
  if (from.isInteger()) return isRounded ? convert<integerToFloat> : nullptr;
  return from.isFloat() && isRounded == (to.bits < from.bits) ? convert<floatToFloat> : nullptr;
}

}  // namespace

bool decodeConversion(Statement& s) {
  constexpr Type kSingle = {Type::kFloat, 32};
  Instruction& instruction = s.instruction;
  const Type to = instruction.type;
  const Handler handler = choose(s, instruction.sourceType, to);
  if (!s.bindOperands(1)) return false;
  const bool flushes = s.accept("ftz");
  if (flushes && instruction.sourceType == kSingle)
    instruction.in[0] = s.emitStep(flushSubnormal(kSingle), s.newRegister(), {instruction.in[0]});
  if (!s.emit(handler)) return false;
  const Slot result = instruction.out[0];
  if (flushes && to == kSingle) s.emitStep(flushSubnormal(to), result, {result});
  if (saturate(to) && s.accept("sat")) s.emitStep(saturate(to), result, {result});
  return true;
}

}  // namespace meshwright::ptx
