// What instructions run on, and how a function of scalars becomes one.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>

#include "tests/emulator/ptx/code.h"

namespace meshwright::ptx {

class Memory;

struct Fault {
  std::string reason;  // Empty while all is well.
  uint32_t thread = 0;
  uint32_t line = 0;
};

struct Warp {
  const Row& input(Slot slot) const {
    return slot & kConstantSlot ? constants[slot ^ kConstantSlot] : registers[slot];
  }
  Row& output(Slot slot) const { return registers[slot]; }

  // Ends the launch after this instruction. The first reason is kept.
  void fail(const Instruction& instruction, int lane, std::string reason) const {
    if (fault->reason.empty()) *fault = {std::move(reason), firstThread + lane, instruction.line};
  }

  Row* registers = nullptr;
  const Row* constants = nullptr;
  uint32_t firstThread = 0;
  Memory* memory = nullptr;
  Fault* fault = nullptr;
};

template <typename Body>
void forEachLane(Lanes lanes, Body body) {
  for (; lanes; lanes &= lanes - 1) body(std::countr_zero(lanes));
}

template <typename T>
T fromBits(uint64_t bits) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(bits);
  } else if constexpr (std::is_same_v<T, bool>) {
    return bits & 1;
  } else {
    return static_cast<T>(bits);
  }
}

template <typename T>
uint64_t toBits(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<uint32_t>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<uint64_t>(value);
  } else {
    return static_cast<uint64_t>(value);
  }
}

// Widens an integer of `type` to 64 bits.
inline uint64_t extend(uint64_t bits, Type type) {
  const int unused = 64 - type.bits;
  if (type.kind == Type::kSigned) return static_cast<int64_t>(bits << unused) >> unused;
  return bits << unused >> unused;
}

template <typename Function, typename... Inputs, size_t... Indices>
void applyToLanes(const Instruction& instruction, Warp& warp, Lanes lanes,
                  std::index_sequence<Indices...>) {
  const std::array<const Row*, sizeof...(Inputs)> inputs = {
      &warp.input(instruction.in[Indices])...};
  Row& result = warp.output(instruction.out[0]);
  const auto compute = [&](int lane) {
    result[lane] = toBits(Function{}(fromBits<Inputs>((*inputs[Indices])[lane])...));
  };
  if (lanes != kAllLanes) return forEachLane(lanes, compute);
  for (int lane = 0; lane < kWarpSize; ++lane) compute(lane);
}

template <typename Function, typename Result, typename... Inputs>
Handler lanewise(Result (Function::*)(Inputs...) const) {
  return [](const Instruction& instruction, Warp& warp, Lanes lanes) {
    applyToLanes<Function, Inputs...>(instruction, warp, lanes,
                                      std::index_sequence_for<Inputs...>());
  };
}

// The handler that applies a lambda without captures to each lane.
template <typename Function>
Handler lanewise(Function) {
  return lanewise(&Function::operator());
}

// `choose(T{})` for the C++ type that is `type`, or null if it is no such type.
template <typename Choose>
auto withInteger(Type type, Choose choose) -> decltype(choose(int32_t{})) {
  const bool isSigned = type.kind == Type::kSigned;
  if (!type.isInteger() || type.bits < 16) return {};
  if (type.bits == 16) return isSigned ? choose(int16_t{}) : choose(uint16_t{});
  if (type.bits == 32) return isSigned ? choose(int32_t{}) : choose(uint32_t{});
  return isSigned ? choose(int64_t{}) : choose(uint64_t{});
}

template <typename Choose>
auto withFloat(Type type, Choose choose) -> decltype(choose(float{})) {
  if (type.kind != Type::kFloat || type.bits < 32) return {};
  return type.bits == 32 ? choose(float{}) : choose(double{});
}

// The steps that .ftz and .sat add around an instruction.
Handler flushSubnormal(Type type);
Handler saturate(Type type);

}  // namespace meshwright::ptx
