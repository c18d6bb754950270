#include "runtime/io/mapped_pages.h"

#include <sys/mman.h>

#include <cstdint>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <utility>

namespace meshwright {
namespace {

struct Mappings {
  std::shared_mutex mutex;
  std::map<const std::byte*, size_t> sizes;
};

Mappings& mappings() {
  // Never destroyed, since a static object may own a mapped file.
  static auto* const all = new Mappings();
  return *all;
}

}  // namespace

void addFileMapping(std::span<const std::byte> mapping) {
  const std::lock_guard lock(mappings().mutex);
  mappings().sizes[mapping.data()] = mapping.size();
}

void removeFileMapping(std::span<const std::byte> mapping) {
  const std::lock_guard lock(mappings().mutex);
  mappings().sizes.erase(mapping.data());
}

void PageTrail::release() {
  const std::byte* const begin = std::exchange(begin_, nullptr);
  if (begin == nullptr) return;
  const std::shared_lock lock(mappings().mutex);
  const auto after = mappings().sizes.upper_bound(begin);
  if (after == mappings().sizes.begin()) return;
  const auto [start, size] = *std::prev(after);
  const auto address = [](const std::byte* at) { return reinterpret_cast<uintptr_t>(at); };
  if (address(begin) - address(start) >= size) return;
  // A fault also maps the pages around its own, up to a huge page.
  constexpr uintptr_t kHugePage = 2 << 20;
  const uintptr_t first = std::max(address(start), address(begin) / kHugePage * kHugePage);
  const uintptr_t last =
      std::min(address(start) + size, address(end_) + (-address(end_) % kHugePage));
  if (first >= last) return;
  madvise(const_cast<std::byte*>(start) + (first - address(start)), last - first, MADV_DONTNEED);
}

}  // namespace meshwright
