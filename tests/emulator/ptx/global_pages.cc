#include "tests/emulator/ptx/global_pages.h"

#include <algorithm>

namespace meshwright::ptx {
namespace {

using Report = void (GlobalMemory::*)(uint64_t, uint64_t);

void reportRanges(const std::map<uint64_t, GlobalPages::Page>& pages, Stamp History::Cell::* stamp,
                  GlobalMemory& memory, Report report) {
  uint64_t begin = 0;
  uint64_t end = 0;
  for (const auto& [start, page] : pages) {
    uint64_t address = start;
    for (const History::Cell& cell : page.history.all()) {
      if (cell.*stamp) {
        if (address != end || address == page.allocation) {
          if (begin != end) (memory.*report)(begin, end - begin);
          begin = address;
        }
        end = address + page.history.cellBytes();
      }
      address += page.history.cellBytes();
    }
  }
  if (begin != end) (memory.*report)(begin, end - begin);
}

}  // namespace

GlobalPages::Page* GlobalPages::findOrAdd(uint64_t address) {
  auto owner = std::ranges::find_if(
      allocations_, [&](const auto& each) { return address - each.address < each.bytes; });
  if (owner == allocations_.end()) {
    const std::optional<GlobalMemory::Allocation> found = memory_.find(address);
    if (!found || address - found->address >= found->bytes) return nullptr;
    owner = allocations_.insert(owner, *found);
  }
  const uint64_t aligned = address / kPageBytes * kPageBytes;
  const uint64_t start = std::max(aligned, owner->address);
  Page& page = pages_[start];
  if (!page.data) {
    page.address = start;
    page.bytes = std::min(aligned + kPageBytes, owner->address + owner->bytes) - start;
    page.data = owner->data + (start - owner->address);
    page.allocation = owner->address;
    page.history.reset(page.bytes);
  }
  return &page;
}

void GlobalPages::reportAccesses() const {
  reportRanges(pages_, &History::Cell::reader, memory_, &GlobalMemory::wasRead);
  reportRanges(pages_, &History::Cell::writer, memory_, &GlobalMemory::wasWritten);
}

}  // namespace meshwright::ptx
