// oneDNN's library runs SSE4.1 instructions as it is loaded. An executable that holds this file
// looks at the processor before that, and ends with a message where it would end with SIGILL.
#if defined(__x86_64__)

#include <cpuid.h>
#include <unistd.h>

#include <string_view>

namespace {

// No library has started yet, not even a sanitizer's.
__attribute__((no_sanitize("address", "thread", "undefined"))) void refuseOldProcessor() {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  __cpuid(1, eax, ebx, ecx, edx);
  if ((ecx & bit_SSE4_1) != 0) return;
  constexpr std::string_view kMessage =
      "error: this processor lacks SSE4.1, which oneDNN needs; in a virtual machine, choose a "
      "newer "
      "processor type, such as x86-64-v2 or host\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  _exit(1);
}

__attribute__((section(".preinit_array"), used)) void (*const kFirstOfAll)() = refuseOldProcessor;

}  // namespace

#endif
