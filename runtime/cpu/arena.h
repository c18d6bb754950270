// A rank's memory on the CPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"

namespace meshwright::cpu {

// Zeroed, aligned to a page, and on huge pages where the kernel offers them. A page takes memory
// when it is first touched, on the node of the thread that touches it.
class Arena {
 public:
  static absl::StatusOr<std::unique_ptr<Arena>> allocate(uint64_t bytes);

  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  std::byte* data() const { return data_; }

 private:
  Arena() = default;

  void* mapping_ = nullptr;
  size_t mappedBytes_ = 0;
  std::byte* data_ = nullptr;
};

}  // namespace meshwright::cpu
