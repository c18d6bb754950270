// Device memory and pinned host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "tests/emulator/core/context.h"

namespace meshwright::emulator {

inline constexpr uint64_t kDeviceBytes = uint64_t{16} << 30;

enum class Space { kDevice, kPinned };

// The host cannot read through a device address. A pinned block's address is that of its data.
struct Block {
  Space space;
  uint64_t address;
  uint64_t bytes;
  std::byte* data;
  Resource resource;
};

// Filled with a pattern that is a NaN in float32 and float64. Gives 0 when there is no room.
uint64_t allocate(Space space, Ordinal device, uint64_t bytes);
void deallocate(const Block& block);
uint64_t freeBytes(Ordinal device);

// The live block that holds `address`, if any.
const Block* findBlock(uint64_t address);
// Whether the address is of the kind that cuMemAlloc gives, live or not.
bool isDeviceAddress(uint64_t address);

// The data of a range that `device` may use: all in one block, its own or a pinned one.
std::byte* resolve(Ordinal device, uint64_t address, uint64_t bytes, std::string_view user);

// "bytes 16 to 32 of 64 bytes of device memory at 0x..."
std::string describeRange(uint64_t address, uint64_t bytes);

inline uint64_t addressOf(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

}  // namespace meshwright::emulator
