// The parts of global memory that a launch has touched.
#pragma once

#include <array>
#include <map>
#include <vector>

#include "tests/emulator/ptx/history.h"
#include "tests/emulator/ptx/ptx.h"

namespace meshwright::ptx {

class GlobalPages {
 public:
  // What one allocation has of an aligned range of kPageBytes.
  struct Page : GlobalMemory::Allocation {
    uint64_t allocation = 0;  // Its address.
    History history;
  };

  explicit GlobalPages(GlobalMemory& memory) : memory_(memory) {}

  // Null outside every allocation.
  Page* find(uint64_t address) {
    Page*& page = recent_[address / kPageBytes % recent_.size()];
    if (!page || address - page->address >= page->bytes) page = findOrAdd(address);
    return page;
  }

  // Calls wasRead and wasWritten.
  void reportAccesses() const;

 private:
  static constexpr uint64_t kPageBytes = 4096;

  Page* findOrAdd(uint64_t address);

  GlobalMemory& memory_;
  std::vector<GlobalMemory::Allocation> allocations_;
  std::map<uint64_t, Page> pages_;
  std::array<Page*, 256> recent_ = {};
};

}  // namespace meshwright::ptx
