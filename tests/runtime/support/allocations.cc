// For LD_PRELOAD: prints at the exit how often the process has asked the heap for memory.
#include <sys/prctl.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <string_view>

namespace {

std::atomic<long> calls = 0;

// The stall watch describes the ranks by the clock, however many steps they take.
void count() {
  std::array<char, 16> thread{};
  prctl(PR_GET_NAME, thread.data());
  if (std::string_view(thread.data()) != "stall watch") ++calls;
}

__attribute__((destructor)) void report() {
  std::fprintf(stderr, "allocations: %ld\n", calls.load());
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): glibc's names.
extern "C" {

void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t items, size_t bytes);
void* __libc_realloc(void* old, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

void* malloc(size_t size) noexcept {
  count();
  return __libc_malloc(size);
}

void* calloc(size_t nmemb, size_t size) noexcept {
  count();
  return __libc_calloc(nmemb, size);
}

void* realloc(void* ptr, size_t size) noexcept {
  count();
  return __libc_realloc(ptr, size);
}

void* aligned_alloc(size_t alignment, size_t size) noexcept {
  count();
  return __libc_memalign(alignment, size);
}

int posix_memalign(void** memptr, size_t alignment, size_t size) noexcept {
  *memptr = aligned_alloc(alignment, size);
  return *memptr == nullptr ? ENOMEM : 0;
}
}
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
