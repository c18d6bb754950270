#include "runtime/io/mapped_pages.h"

#include <sys/mman.h>

#include <cstdint>
#include <utility>

#include "runtime/io/file_mappings.h"

namespace meshwright {

void PageTrail::release() {
  const std::byte* const begin = std::exchange(begin_, nullptr);
  if (begin == nullptr) return;
  withFileMappingAt(begin, [&](std::span<const std::byte> mapping) {
    const auto address = [](const std::byte* at) { return reinterpret_cast<uintptr_t>(at); };
    const uintptr_t start = address(mapping.data());
    // A fault also maps the pages around its own, up to a huge page.
    constexpr uintptr_t kHugePage = 2 << 20;
    const uintptr_t first = std::max(start, address(begin) / kHugePage * kHugePage);
    const uintptr_t last =
        std::min(start + mapping.size(), address(end_) + (-address(end_) % kHugePage));
    if (first >= last) return;
    madvise(const_cast<std::byte*>(mapping.data()) + (first - start), last - first, MADV_DONTNEED);
  });
}

}  // namespace meshwright
