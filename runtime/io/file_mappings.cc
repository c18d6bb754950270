#include "runtime/io/file_mappings.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <string>

#include "absl/strings/str_cat.h"

namespace meshwright {
namespace {

struct FileMapping {
  std::span<const std::byte> bytes;
  std::string lastWords;  // Made early, since a signal's handler must not allocate.
};

struct FileMappings {
  const FileMapping* find(const void* address) const {
    const auto at = reinterpret_cast<uintptr_t>(address);
    const auto after = byStart.upper_bound(at);
    if (after == byStart.begin()) return nullptr;
    const auto& [start, mapping] = *std::prev(after);
    return at - start < mapping.bytes.size() ? &mapping : nullptr;
  }

  std::shared_mutex mutex;
  std::map<uintptr_t, FileMapping> byStart;
  struct sigaction earlierHandler{};
};

FileMappings& fileMappings() {
  // Never destroyed, since a static object may own a mapped file.
  static auto* const all = new FileMappings();
  return *all;
}

void onBusError(int signal, siginfo_t* cause, void*) {
  FileMappings& all = fileMappings();
  const bool isFault = cause->si_code > 0;
  if (isFault) {
    // No thread reads a file while it holds the lock, so this one does not hold it.
    const std::shared_lock lock(all.mutex);
    if (const FileMapping* mapping = all.find(cause->si_addr)) {
      static std::atomic_flag isEnding;
      while (isEnding.test_and_set()) pause();
      const std::string& words = mapping->lastWords;
      [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, words.data(), words.size());
      _exit(1);
    }
  }
  // Another fault comes again on return, and then goes where it would have gone.
  sigaction(signal, &all.earlierHandler, nullptr);
  if (!isFault) raise(signal);
}

}  // namespace

void addFileMapping(std::span<const std::byte> mapping, std::string_view path) {
  static std::once_flag handled;
  std::call_once(handled, [] {
    struct sigaction action{};
    action.sa_sigaction = onBusError;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &fileMappings().earlierHandler);
  });
  std::string lastWords =
      absl::StrCat(program_invocation_short_name, ": error: '", path,
                   "' was cut short or became unreadable while it was in use; to replace such a "
                   "file, write another and rename it\n");
  const std::lock_guard lock(fileMappings().mutex);
  fileMappings().byStart[reinterpret_cast<uintptr_t>(mapping.data())] = {mapping,
                                                                         std::move(lastWords)};
}

void removeFileMapping(std::span<const std::byte> mapping) {
  const std::lock_guard lock(fileMappings().mutex);
  fileMappings().byStart.erase(reinterpret_cast<uintptr_t>(mapping.data()));
}

void withFileMappingAt(const std::byte* address,
                       absl::FunctionRef<void(std::span<const std::byte>)> use) {
  const std::shared_lock lock(fileMappings().mutex);
  if (const FileMapping* mapping = fileMappings().find(address)) use(mapping->bytes);
}

}  // namespace meshwright
