// Integer arithmetic, and logic on bits and predicates.
#include <algorithm>

#include "tests/emulator/ptx/statement.h"
#include "tests/emulator/ptx/warp.h"

namespace meshwright::ptx {
namespace {

using Bits = uint64_t;

template <typename T>
constexpr uint32_t kWidth = 8 * sizeof(T);

template <typename T>
Bits highProduct(T a, T b) {
  using Wide = std::conditional_t<std::is_signed_v<T>, __int128, unsigned __int128>;
  return static_cast<Wide>(a) * static_cast<Wide>(b) >> kWidth<T>;
}

// A GPU gives some value for a zero divisor, and LLVM may compute one that it then discards.
template <typename T>
Bits quotient(T a, T b) {
  if (b == 0) return ~Bits{0};
  return std::is_signed_v<T> && b == static_cast<T>(-1) ? -toBits(a) : toBits(a / b);
}

template <typename T>
Bits shiftRight(T a, uint32_t count) {
  return toBits(count < kWidth<T> ? a >> count : a >> (kWidth<T> - 1) >> 1);
}

template <typename T>
Bits extractField(T a, uint8_t start, uint8_t length) {
  if (length == 0) return 0;
  const Type field = {std::is_signed_v<T> ? Type::kSigned : Type::kUnsigned,
                      std::min<uint8_t>(length, 64)};
  return extend(shiftRight(a, start), field);
}

Bits insertField(Bits field, Bits into, uint8_t start, uint8_t length) {
  if (start >= 64) return into;
  const Bits mask = (length < 64 ? (Bits{1} << length) - 1 : ~Bits{0}) << start;
  return (into & ~mask) | (field << start & mask);
}

Bits joinWords(uint32_t low, uint32_t high) { return Bits{high} << 32 | low; }

Bits permuteBytes(uint32_t low, uint32_t high, uint32_t selectors) {
  Bits result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const Bits byte = joinWords(low, high) >> 8 * (selectors & 7) & 0xff;
    result |= (selectors & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

// The lower bits of these results depend on neither the width nor the sign.
bool decodeAnyWidth(Statement& s) {
  if (s.name == "and") return s.emit(lanewise([](Bits a, Bits b) { return a & b; }), 2);
  if (s.name == "or") return s.emit(lanewise([](Bits a, Bits b) { return a | b; }), 2);
  if (s.name == "xor") return s.emit(lanewise([](Bits a, Bits b) { return a ^ b; }), 2);
  if (s.name == "not") return s.emit(lanewise([](Bits a) { return ~a; }), 1);
  if (!s.instruction.type.isInteger()) return false;
  if (s.name == "add") return s.emit(lanewise([](Bits a, Bits b) { return a + b; }), 2);
  if (s.name == "sub") return s.emit(lanewise([](Bits a, Bits b) { return a - b; }), 2);
  if (s.name == "neg") return s.emit(lanewise([](Bits a) { return -a; }), 1);
  if (s.name == "mul" && s.accept("lo"))
    return s.emit(lanewise([](Bits a, Bits b) { return a * b; }), 2);
  if (s.name == "mad" && s.accept("lo"))
    return s.emit(lanewise([](Bits a, Bits b, Bits c) { return a * b + c; }), 3);
  if (s.name == "shl")
    return s.emit(lanewise([](Bits a, uint32_t n) { return n < 64 ? a << n : 0; }), 2);
  if (s.name == "bfi") {
    const auto insert = [](Bits a, Bits b, uint8_t start, uint8_t length) {
      return insertField(a, b, start, length);
    };
    return s.emit(lanewise(insert), 4);
  }
  return false;
}

bool decodeWordShuffle(Statement& s) {
  using Word = uint32_t;
  if (s.name == "prmt")
    return s.emit(lanewise([](Word a, Word b, Word c) { return permuteBytes(a, b, c); }), 3);
  if (s.name != "shf") return false;
  const bool wraps = s.accept("wrap");
  if ((!wraps && !s.accept("clamp")) || !s.bindOperands(3)) return false;
  const Handler limit = wraps ? lanewise([](Word n) { return n & 31; })
                              : lanewise([](Word n) { return std::min(n, 32U); });
  s.instruction.in[2] = s.emitStep(limit, s.newRegister(), {s.instruction.in[2]});
  if (s.accept("l"))
    return s.emit(lanewise([](Word a, Word b, Word n) { return joinWords(a, b) << n >> 32; }));
  return s.accept("r") &&
         s.emit(lanewise([](Word a, Word b, Word n) { return joinWords(a, b) >> n; }));
}

template <typename T>
bool decodeTyped(Statement& s) {
  using Unsigned = std::make_unsigned_t<T>;
  if (s.name == "mul" && s.accept("hi"))
    return s.emit(lanewise([](T a, T b) { return highProduct(a, b); }), 2);
  if (s.name == "mad" && s.accept("hi"))
    return s.emit(lanewise([](T a, T b, Bits c) { return highProduct(a, b) + c; }), 3);
  if (s.name == "mul" && s.accept("wide"))
    return s.emit(lanewise([](T a, T b) { return toBits(a) * toBits(b); }), 2);
  if (s.name == "mad" && s.accept("wide"))
    return s.emit(lanewise([](T a, T b, Bits c) { return toBits(a) * toBits(b) + c; }), 3);
  if (s.name == "div") return s.emit(lanewise([](T a, T b) { return quotient(a, b); }), 2);
  if (s.name == "rem")
    return s.emit(lanewise([](T a, T b) { return toBits(a) - quotient(a, b) * toBits(b); }), 2);
  if (s.name == "min") return s.emit(lanewise([](T a, T b) { return std::min(a, b); }), 2);
  if (s.name == "max") return s.emit(lanewise([](T a, T b) { return std::max(a, b); }), 2);
  if (s.name == "abs")
    return s.emit(lanewise([](T a) { return a > 0 ? toBits(a) : -toBits(a); }), 1);
  if (s.name == "shr") return s.emit(lanewise([](T a, uint32_t n) { return shiftRight(a, n); }), 2);
  if (s.name == "bfe")
    return s.emit(lanewise([](T a, uint8_t at, uint8_t n) { return extractField(a, at, n); }), 3);
  if (s.name == "clz") return s.emit(lanewise([](Unsigned a) { return std::countl_zero(a); }), 1);
  if (s.name == "popc") return s.emit(lanewise([](Unsigned a) { return std::popcount(a); }), 1);
  return false;
}

// in[0] + in[1] + the carry, or their difference. With out[1] it keeps the new carry there.
template <bool Subtracts>
void addWithCarry(const Instruction& instruction, Warp& warp, Lanes lanes) {
  const Type type = {Type::kUnsigned, instruction.type.bits};
  forEachLane(lanes, [&](int lane) {
    const unsigned __int128 a = extend(warp.input(instruction.in[0])[lane], type);
    unsigned __int128 b = extend(warp.input(instruction.in[1])[lane], type);
    if (instruction.in[2] != kNoSlot) b += warp.input(instruction.in[2])[lane] & 1;
    const unsigned __int128 result = Subtracts ? a - b : a + b;
    warp.output(instruction.out[0])[lane] = result;
    if (instruction.out[1] != kNoSlot) warp.output(instruction.out[1])[lane] = result >> type.bits;
  });
}

bool decodeCarryChain(Statement& s, bool setsCarry) {
  Instruction& instruction = s.instruction;
  const bool multiplies = s.name.starts_with("mad");
  if (!multiplies && !s.name.starts_with("add") && !s.name.starts_with("sub")) return false;
  if (!s.bindOperands(multiplies ? 3 : 2)) return false;
  if (multiplies) {
    const Handler high = withInteger(instruction.type, []<typename T>(T) {
      return lanewise([](T a, T b) { return highProduct(a, b); });
    });
    const Handler low = lanewise([](Bits a, Bits b) { return a * b; });
    const bool isHigh = s.accept("hi");
    if (!high || (!isHigh && !s.accept("lo"))) return false;
    instruction.in[0] =
        s.emitStep(isHigh ? high : low, s.newRegister(), {instruction.in[0], instruction.in[1]});
    instruction.in[1] = instruction.in[2];
  }
  instruction.in[2] = s.name.ends_with('c') ? kCarrySlot : kNoSlot;
  instruction.out[1] = setsCarry ? kCarrySlot : kNoSlot;
  return s.emit(s.name.starts_with("sub") ? addWithCarry<true> : addWithCarry<false>);
}

}  // namespace

bool decodeInteger(Statement& s) {
  const bool setsCarry = s.accept("cc");
  if (setsCarry || s.name == "addc" || s.name == "subc" || s.name == "madc")
    return s.instruction.type.isInteger() && decodeCarryChain(s, setsCarry);
  return decodeAnyWidth(s) || decodeWordShuffle(s) ||
         withInteger(s.instruction.type, [&]<typename T>(T) { return decodeTyped<T>(s); });
}

}  // namespace meshwright::ptx
