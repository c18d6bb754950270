// Instructions that only move bits: between registers, and to and from memory.
#include <algorithm>

#include "tests/emulator/ptx/memory.h"
#include "tests/emulator/ptx/statement.h"
#include "tests/emulator/ptx/warp.h"

namespace meshwright::ptx {
namespace {

void pack(const Instruction& instruction, Warp& warp, Lanes lanes) {
  const Type part = {Type::kBits, static_cast<uint8_t>(instruction.type.bits / instruction.count)};
  forEachLane(lanes, [&](int lane) {
    uint64_t whole = 0;
    for (int i = 0; i < instruction.count; ++i)
      whole |= extend(warp.input(instruction.in[i])[lane], part) << i * part.bits;
    warp.output(instruction.out[0])[lane] = whole;
  });
}

void unpack(const Instruction& instruction, Warp& warp, Lanes lanes) {
  const int bits = instruction.type.bits / instruction.count;
  forEachLane(lanes, [&](int lane) {
    const uint64_t whole = warp.input(instruction.in[0])[lane];
    for (int i = 0; i < instruction.count; ++i)
      warp.output(instruction.out[i])[lane] = whole >> i * bits;
  });
}

bool decodePacking(Statement& s) {
  const std::vector<Slot>& results = s.arguments[0].slots;
  const std::vector<Slot>& sources = s.arguments[1].slots;
  const size_t count = results.size() * sources.size();
  if (s.instruction.type.kind != Type::kBits || (count != 2 && count != 4)) return false;
  if (results.size() == sources.size()) return false;
  s.instruction.count = count;
  std::ranges::copy(results, s.instruction.out.begin());
  std::ranges::copy(sources, s.instruction.in.begin());
  return s.emit(results.size() == 1 ? pack : unpack);
}

Space acceptSpace(Statement& s) {
  if (s.accept("global")) return Space::kGlobal;
  if (s.accept("shared")) return Space::kShared;
  if (s.accept("local")) return Space::kLocal;
  if (s.accept("const")) return Space::kTable;
  return s.accept("param") ? Space::kParameter : Space::kGeneric;
}

}  // namespace

bool decodeMove(Statement& s) {
  using Bits = uint64_t;
  if (s.instruction.type.kind == Type::kNone) return false;
  if (s.name == "selp")
    return s.emit(lanewise([](Bits a, Bits b, bool first) { return first ? a : b; }), 3);
  if (s.name == "cvta") {
    s.accept("to");
    if (acceptSpace(s) == Space::kGeneric) return false;
  }
  if (s.emit(lanewise([](Bits a) { return a; }), 1)) return true;
  return s.name == "mov" && s.arguments.size() == 2 && decodePacking(s);
}

bool decodeAccess(Statement& s) {
  Instruction& instruction = s.instruction;
  const bool isLoad = s.name == "ld";
  if (s.arguments.size() != 2 || instruction.type.bits < 8) return false;
  const Argument& address = s.arguments[isLoad ? 1 : 0];
  const Argument& values = s.arguments[isLoad ? 0 : 1];
  if (s.accept("v2")) instruction.count = 2;
  if (s.accept("v4")) instruction.count = 4;
  if (!address.isAddress || values.isAddress || values.slots.size() != instruction.count ||
      instruction.count * instruction.type.bits > 128)
    return false;
  s.accept("volatile");
  instruction.space = acceptSpace(s);
  instruction.isNonCoherent = isLoad && instruction.space == Space::kGlobal && s.accept("nc");
  instruction.base = address.slots[0];
  instruction.offset = address.offset;
  std::ranges::copy(values.slots, (isLoad ? instruction.out : instruction.in).begin());
  return s.emit(isLoad ? Memory::load : Memory::store);
}

}  // namespace meshwright::ptx
