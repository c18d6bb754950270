// Memory that ranks share. It has no name in any folder, so nothing is left however they end.
#pragma once

#include <sys/types.h>

#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace meshwright::emulator {

// Zeroed, and taken from the system only where it is touched.
class SharedMemory {
 public:
  // Lets any process open the memory, as long as its creator keeps it.
  struct Key {
    pid_t process = 0;
    int descriptor = 0;
    uint64_t inode = 0;

    auto operator<=>(const Key&) const = default;
  };

  static std::unique_ptr<SharedMemory> create(uint64_t bytes);
  // Null if it is gone.
  static std::unique_ptr<SharedMemory> open(const Key& key);

  ~SharedMemory();
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;

  const Key& key() const { return key_; }
  std::byte* data() const { return data_; }
  uint64_t bytes() const { return bytes_; }

 private:
  explicit SharedMemory(int descriptor);

  Key key_;
  std::byte* data_;
  uint64_t bytes_;
};

}  // namespace meshwright::emulator
