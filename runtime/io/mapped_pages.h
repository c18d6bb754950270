// Keeps a pass over a mapped file from making all of it part of the process's resident memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

namespace meshwright {

// Follows a reader through one buffer, and unmaps the pages behind it. They stay in the system's
// cache. A buffer that is no mapped file is left alone. A reader that only skips from header to
// header needs one too: touching a byte maps from 64 KiB to 2 MiB around it.
class PageTrail {
 public:
  PageTrail() = default;
  PageTrail(const PageTrail&) = delete;
  PageTrail& operator=(const PageTrail&) = delete;
  ~PageTrail() { release(); }

  // After `bytes` have been read or skipped.
  void passed(std::span<const std::byte> bytes) {
    if (begin_ != nullptr && bytes.data() < begin_) release();
    if (begin_ == nullptr) begin_ = end_ = bytes.data();
    end_ = std::max(end_, bytes.data() + bytes.size());
    if (end_ - begin_ >= kLength) release();
  }

  template <typename Read>
  void inChunks(std::span<const std::byte> bytes, Read read) {
    while (!bytes.empty()) {
      const auto chunk = bytes.first(std::min<size_t>(bytes.size(), kLength));
      read(chunk);
      passed(chunk);
      bytes = bytes.subspan(chunk.size());
    }
  }

 private:
  static constexpr std::ptrdiff_t kLength = 4 << 20;

  void release();

  const std::byte* begin_ = nullptr;
  const std::byte* end_ = nullptr;
};

}  // namespace meshwright
