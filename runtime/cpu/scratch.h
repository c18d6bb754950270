// Memory that a device's operations use in turn, and the arithmetic that cuts it up.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace meshwright::cpu {

struct Scratch {
  uint64_t bytes = 0;
  std::byte* data = nullptr;  // Null until every operation has been prepared.

  void reserve(uint64_t needed) { bytes = std::max(bytes, needed); }
};

inline int64_t divideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

inline uint64_t alignUp(uint64_t bytes, uint64_t alignment) { return bytes + (-bytes % alignment); }

}  // namespace meshwright::cpu
