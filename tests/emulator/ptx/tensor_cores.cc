// What kernels for tensor cores use: mma, ldmatrix, cp.async, and cvt to a pair of halves.
#include <algorithm>

#include "runtime/support/half.h"
#include "tests/emulator/ptx/memory.h"
#include "tests/emulator/ptx/statement.h"
#include "tests/emulator/ptx/warp.h"

namespace meshwright::ptx {
namespace {

constexpr Type kWord = {Type::kBits, 32};
constexpr Type kSingle = {Type::kFloat, 32};

uint16_t halfIn(uint64_t word, int position) { return word >> 16 * position; }

bool needsWholeWarp(const Instruction& instruction, const Warp& warp, Lanes lanes) {
  if (lanes == kAllLanes) return true;
  warp.fail(instruction, std::countr_zero(lanes), "runs an aligned instruction without its warp");
  return false;
}

// `in` has the first of the consecutive registers that hold A's four words, B's two and C's four.
template <typename Half>
void multiplyAdd(const Instruction& instruction, Warp& warp, Lanes lanes) {
  if (!needsWholeWarp(instruction, warp, lanes)) return;
  const auto read = [&](int word, int lane, int position) -> float {
    return std::bit_cast<Half>(halfIn(warp.input(instruction.in[0] + word)[lane], position));
  };
  float lhs[16][16];
  float rhs[8][16];
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const int group = lane / 4;
    for (int i = 0; i < 8; ++i) {
      const int depth = lane % 4 * 2 + i % 2;
      lhs[group + (i / 2 % 2 * 8)][depth + (i / 4 * 8)] = read(i / 2, lane, i % 2);
      if (i < 4) rhs[group][depth + (i / 2 * 8)] = read(4 + i / 2, lane, i % 2);
    }
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int i = 0; i < 4; ++i) {
      const float* row = lhs[lane / 4 + (i / 2 * 8)];
      const float* column = rhs[lane % 4 * 2 + i % 2];
      auto sum = fromBits<float>(warp.input(instruction.in[0] + 6 + i)[lane]);
      for (int depth = 0; depth < 16; ++depth) sum += row[depth] * column[depth];
      warp.output(instruction.out[i])[lane] = toBits(sum);
    }
  }
}

// `in` has the four words of the row that each lane has loaded.
template <bool kIsTransposed>
void dealMatrices(const Instruction& instruction, Warp& warp, Lanes lanes) {
  if (!needsWholeWarp(instruction, warp, lanes)) return;
  for (int matrix = 0; matrix < 4; ++matrix) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      uint64_t word = 0;
      for (int i = 0; i < 2; ++i) {
        int row = lane / 4;
        int column = lane % 4 * 2 + i;
        if (kIsTransposed) std::swap(row, column);
        const uint64_t source = warp.input(instruction.in[column / 2])[8 * matrix + row];
        word |= uint64_t{halfIn(source, column % 2)} << 16 * i;
      }
      warp.output(instruction.out[matrix])[lane] = word;
    }
  }
}

Handler copy() {
  return lanewise([](uint64_t a) { return a; });
}

// Emits a load into `words`, or a store from them.
bool emitAccess(Statement& s, const Argument& address, Space space, std::span<const Slot> words,
                bool isLoad) {
  const Instruction before = s.instruction;
  Instruction& access = s.instruction;
  access.type = kWord;
  access.count = words.size();
  access.space = space;
  access.base = address.slots[0];
  access.offset = address.offset;
  std::ranges::copy(words, (isLoad ? access.out : access.in).begin());
  const bool fits = address.isAddress && s.emit(isLoad ? Memory::load : Memory::store);
  s.instruction = before;
  return fits;
}

bool acceptAll(Statement& s, std::initializer_list<std::string_view> modifiers) {
  return std::ranges::all_of(modifiers, [&](std::string_view each) { return s.accept(each); });
}

bool decodeProduct(Statement& s) {
  constexpr std::array<size_t, 4> kCounts = {4, 4, 2, 4};
  if (!acceptAll(s, {"sync", "aligned", "m16n8k16", "row", "col", "f32"}) ||
      s.instruction.type != kSingle ||
      !std::ranges::equal(s.arguments, kCounts, {},
                          [](const Argument& each) { return each.slots.size(); })) {
    return false;
  }
  for (const Argument& argument : std::span(s.arguments).subspan(1)) {
    for (const Slot slot : argument.slots) {
      const Slot own = s.emitStep(copy(), s.newRegister(), {slot});
      s.instruction.in[0] = std::min(s.instruction.in[0], own);
    }
  }
  std::ranges::copy(s.arguments[0].slots, s.instruction.out.begin());
  if (s.accept("bf16")) return s.emit(multiplyAdd<BFloat16>);
  return s.accept("f16") && s.emit(multiplyAdd<Float16>);
}

bool decodeMatrixLoad(Statement& s) {
  if (!acceptAll(s, {"sync", "aligned", "m8n8", "x4", "shared"}) || s.arguments.size() != 2 ||
      s.arguments[0].slots.size() != 4) {
    return false;
  }
  const std::array row = {s.newRegister(), s.newRegister(), s.newRegister(), s.newRegister()};
  if (!emitAccess(s, s.arguments[1], Space::kShared, row, true)) return false;
  s.instruction.in = row;
  std::ranges::copy(s.arguments[0].slots, s.instruction.out.begin());
  return s.emit(s.accept("trans") ? dealMatrices<true> : dealMatrices<false>);
}

// The copy is done at once. Until a barrier, only its own thread can read it without a race.
bool decodeCopy(Statement& s) {
  if (!s.accept("async")) return false;
  if (s.accept("wait_all")) return s.emit([](const Instruction&, Warp&, Lanes) {});
  const size_t count = s.accept("cg") ? 4 : 1;
  if ((count == 1 && !s.accept("ca")) || !acceptAll(s, {"shared", "global"}) ||
      s.arguments.size() < 3 || s.arguments.size() > 4) {
    return false;
  }
  const auto checkSizes = [](const Instruction& instruction, Warp& warp, Lanes lanes) {
    forEachLane(lanes, [&](int lane) {
      const auto size = fromBits<uint32_t>(warp.input(instruction.in[0])[lane]);
      const auto read = fromBits<uint32_t>(warp.input(instruction.in[1])[lane]);
      if (size != 4U * instruction.count || (read != 0 && read != size))
        warp.fail(instruction, lane, "copies a size that the emulator does not know");
    });
  };
  const Slot bytesRead = s.arguments.back().slots[0];
  s.instruction.count = count;
  s.instruction.in = {s.arguments[2].slots[0], bytesRead, kNoSlot, kNoSlot};
  std::vector<Slot> words(count);
  std::ranges::generate(words, [&] { return s.newRegister(); });
  if (!s.emit(checkSizes) || !emitAccess(s, s.arguments[1], Space::kGlobal, words, true))
    return false;
  for (const Slot word : words) {
    s.emitStep(lanewise([](uint32_t bits, uint32_t bytes) { return bytes ? bits : 0; }), word,
               {word, bytesRead});
  }
  return emitAccess(s, s.arguments[0], Space::kShared, words, false);
}

template <typename Half>
Handler packPair() {
  return lanewise([](float high, float low) {
    const auto bitsOf = [](float x) -> uint32_t {
      return std::bit_cast<uint16_t>(static_cast<Half>(x));
    };
    return bitsOf(high) << 16 | bitsOf(low);
  });
}

}  // namespace

bool decodeTensorCore(Statement& s) {
  if (s.name == "mma") return decodeProduct(s);
  if (s.name == "ldmatrix") return decodeMatrixLoad(s);
  if (s.name == "cp") return decodeCopy(s);
  if (s.instruction.type != kSingle || !s.accept("rn")) return false;
  if (s.accept("bf16x2")) return s.emit(packPair<BFloat16>(), 2);
  return s.accept("f16x2") && s.emit(packPair<Float16>(), 2);
}

}  // namespace meshwright::ptx
