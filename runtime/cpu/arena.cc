#include "runtime/cpu/arena.h"

#include <sys/mman.h>

#include "absl/base/config.h"
#include "runtime/support/errors.h"
#include "runtime/support/host.h"
#include "runtime/support/status_macros.h"

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif

namespace meshwright::cpu {
namespace {

// ASan knows the bounds of what malloc gives, and must be told those of a mapping.
void markForSanitizer(const void* start, size_t bytes, bool isUsable) {
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
  (isUsable ? __asan_unpoison_memory_region : __asan_poison_memory_region)(start, bytes);
#endif
}

}  // namespace

absl::StatusOr<std::unique_ptr<Arena>> Arena::allocate(uint64_t bytes) {
  constexpr std::string_view kRemedy = "raise the memory limit, or use a smaller batch";
  MW_RETURN_IF_ERROR(checkMemoryFor("a rank, with its scratch space,", bytes, kRemedy));
  constexpr size_t kHugePage = 2 << 20;
  const size_t mappedBytes = bytes + kHugePage;
  void* mapping =
      mmap(nullptr, mappedBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot allocate the ", formatBytes(bytes), " that a rank needs; ", kRemedy));
  }
  std::unique_ptr<Arena> arena(new Arena);
  arena->mapping_ = mapping;
  arena->mappedBytes_ = mappedBytes;
  arena->data_ =
      static_cast<std::byte*>(mapping) + -reinterpret_cast<uintptr_t>(mapping) % kHugePage;
  markForSanitizer(mapping, mappedBytes, false);
  markForSanitizer(arena->data_, bytes, true);
  // Only advice: without it the arena is merely slower.
  if (bytes >= kHugePage) madvise(arena->data_, bytes, MADV_HUGEPAGE);
  return arena;
}

Arena::~Arena() {
  markForSanitizer(mapping_, mappedBytes_, true);
  munmap(mapping_, mappedBytes_);
}

}  // namespace meshwright::cpu
