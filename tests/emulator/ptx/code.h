// A decoded kernel.
#pragma once

#include <array>
#include <cfenv>
#include <cstdint>
#include <string_view>
#include <vector>

#include "tests/emulator/ptx/ptx.h"

namespace meshwright::ptx {

constexpr int kWarpSize = 32;

// A set of a warp's threads, one bit each.
using Lanes = uint32_t;
constexpr Lanes kAllLanes = ~Lanes{0};

// A register in each lane. Whoever reads a narrower type ignores the upper bits.
using Row = std::array<uint64_t, kWarpSize>;

// The index of a register, or with kConstantSlot that of one of the kernel's constants.
using Slot = uint32_t;
constexpr Slot kConstantSlot = 1U << 31;
constexpr Slot kNoSlot = ~Slot{0};

// These take the first slots, in this order.
constexpr std::array<std::string_view, 13> kSpecialRegisters = {
    "%tid.x",   "%tid.y",   "%tid.z",    "%ntid.x",   "%ntid.y",   "%ntid.z", "%ctaid.x",
    "%ctaid.y", "%ctaid.z", "%nctaid.x", "%nctaid.y", "%nctaid.z", "%laneid"};
constexpr Slot kCarrySlot = kSpecialRegisters.size();

struct Type {
  enum Kind : uint8_t { kNone, kPredicate, kBits, kUnsigned, kSigned, kFloat, kBrainFloat };
  Kind kind = kNone;
  uint8_t bits = 0;

  bool isInteger() const { return kind == kBits || kind == kUnsigned || kind == kSigned; }
  bool isFloat() const { return kind == kFloat || kind == kBrainFloat; }
  bool operator==(const Type&) const = default;
};

// kTable holds the module's .global and .const variables, which are all read-only.
enum class Space : uint8_t { kGeneric, kShared, kLocal, kTable, kParameter, kGlobal };

// Variables lie far apart, so that running off the end of one never lands in another. An address
// is the same in its own state space and in the generic one.
struct Variable {
  static constexpr int kOffsetBits = 18;
  static constexpr int kIndexBits = 11;

  static uint64_t address(Space space, uint64_t index) {
    return (static_cast<uint64_t>(space) << kIndexBits | index) << kOffsetBits;
  }

  std::string_view name;
  uint32_t bytes = 0;
  uint32_t elementBytes = 1;
  uint32_t alignment = 1;
  uint32_t start = 0;  // In the storage of its space.
};

struct Variables {
  std::vector<Variable> list;
  uint32_t bytes = 0;
};

struct Instruction;
struct Warp;
using Handler = void (*)(const Instruction&, Warp&, Lanes);

struct Instruction {
  enum class Flow : uint8_t { kNext, kBranch, kExit, kBarrier, kWarpCollective };
  static constexpr int kMemberMask = 3;  // The input that names a warp collective's lanes.

  Handler run = nullptr;
  std::array<Slot, 4> out = {kNoSlot, kNoSlot, kNoSlot, kNoSlot};
  std::array<Slot, 4> in = {kNoSlot, kNoSlot, kNoSlot, kNoSlot};
  Slot guard = kNoSlot;
  bool guardIsNegated = false;
  Flow flow = Flow::kNext;
  uint32_t target = 0;  // Of a branch.
  uint32_t line = 0;

  Type type;
  Type sourceType;    // Of a conversion.
  uint8_t count = 1;  // The elements of a vector.
  int rounding = FE_TONEAREST;
  Handler rounded = nullptr;  // What `run` calls once it has set the rounding.

  Space space = Space::kGeneric;
  bool isNonCoherent = false;
  Slot base = kNoSlot;
  int64_t offset = 0;
};

struct Kernel : Entry {
  std::vector<Instruction> code;
  std::vector<Row> constants;
  Slot registers = kCarrySlot + 1;
  Variables parameters;
  Variables shared;
  Variables local;
  std::array<uint32_t, 3> requiredBlock = {};  // Zeros without .reqntid.
};

struct Tables {
  Variables variables;
  std::vector<std::byte> data;
};

}  // namespace meshwright::ptx
