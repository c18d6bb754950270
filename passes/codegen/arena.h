// Hands out offsets in a rank's one block of memory, at compile time.
#pragma once

#include <cstdint>
#include <map>

namespace meshwright {

class Arena {
 public:
  explicit Arena(int64_t alignment) : alignment_(alignment) {}

  /// The smallest gap that fits, or else the end.
  int64_t allocate(int64_t bytes);
  void release(int64_t offset, int64_t bytes);
  int64_t alignment() const { return alignment_; }
  /// The most that was ever in use, gaps included.
  int64_t size() const { return size_; }

 private:
  int64_t aligned(int64_t bytes) const {
    return (bytes + alignment_ - 1) / alignment_ * alignment_;
  }

  int64_t alignment_;
  std::map<int64_t, int64_t> gaps_;  // Bytes by offset. No two touch.
  int64_t size_ = 0;
};

}  // namespace meshwright
