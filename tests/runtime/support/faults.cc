// For LD_PRELOAD: makes one call of a running dist-run fail or never return.
//
// A test orders that by writing "PLACE ACTION ID FIRST SECOND" to the file `fault` in the run's
// folder. The thread or process ID renames it to `struck` as it obeys. tests/e2e/faults.py has the
// places.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

namespace {

template <typename Function>
Function* original(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

struct Order {
  std::array<char, 16> place{};
  std::array<char, 16> action{};  // "hang", or else the call fails with the error `first`.
  std::array<char, 24> victim{};  // "t" and a thread's id, or "p" and a process's.
  uintptr_t first = 0;
  uintptr_t second = 0;
};

bool isVictim(std::string_view victim) {
  pid_t id = 0;
  std::from_chars(victim.data() + 1, victim.data() + victim.size(), id);
  return id == (victim.starts_with('t') ? gettid() : getpid());
}

bool readOrder(Order& order) {
  std::array<char, 128> text{};
  const int file = open("fault", O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  const bool isRead = read(file, text.data(), text.size() - 1) > 0;
  close(file);
  const int fields =
      // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the test writes them.
      std::sscanf(text.data(), "%15s %15s %23s %zu %zu", order.place.data(), order.action.data(),
                  order.victim.data(), &order.first, &order.second);
  return isRead && fields == 5;
}

// Whether there is an order for this place and thread, which is then used up.
bool takeOrder(std::string_view place, Order& order) {
  return readOrder(order) && order.place.data() == place && isVictim(order.victim.data()) &&
         std::rename("fault", "struck") == 0;
}

[[noreturn]] void hang(int = 0) {
  while (true) pause();
}

// Sets errno if the call is to fail.
bool strikes(std::string_view place) {
  Order order;
  if (!takeOrder(place, order)) return false;
  if (order.action.data() == std::string_view("hang")) hang();
  errno = static_cast<int>(order.first);
  return true;
}

bool isOfCheckpoint(int file) {
  std::array<char, 32> link{};
  std::array<char, 4096> path{};
  std::snprintf(link.data(), link.size(), "/proc/self/fd/%d", file);
  return readlink(link.data(), path.data(), path.size() - 1) > 0 &&
         std::strstr(path.data(), "/saved/") != nullptr;
}

// From `first` to `second` of the latest order: the data's mapping, or the generated kernels'.
std::atomic<uintptr_t> trapBegin = 0;
std::atomic<uintptr_t> trapEnd = 0;

void protectTrap(int access) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  mprotect(reinterpret_cast<void*>(trapBegin.load()), trapEnd - trapBegin, access);
}

// The other ranks of the process run the same code, and must get past.
void onKernelEntry(int) {
  const int error = errno;
  protectTrap(PROT_READ | PROT_EXEC);
  strikes("kernel");
  errno = error;
}

void setTrap(int) {
  const int error = errno;
  if (Order order; readOrder(order)) {
    trapBegin = order.first;
    trapEnd = order.second;
    std::signal(SIGSEGV, takeOrder("mapping", order) ? hang : onKernelEntry);
    protectTrap(PROT_NONE);
  }
  errno = error;
}

[[gnu::constructor]] void install() {
  std::signal(SIGUSR2, setTrap);
  std::atexit([] { strikes("exit"); });
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] ssize_t write(int file, const void* bytes, size_t count) {
  static auto* const call = original<decltype(write)>("write");
  return isOfCheckpoint(file) && strikes("write") ? -1 : call(file, bytes, count);
}

extern "C" [[gnu::visibility("default")]] int fsync(int file) {
  static auto* const call = original<decltype(fsync)>("fsync");
  return isOfCheckpoint(file) && strikes("fsync") ? -1 : call(file);
}

// With the file `slow`, the disk takes a third of a second for each part.
extern "C" [[gnu::visibility("default")]] int sync_file_range(int file, off64_t offset,
                                                              off64_t count, unsigned flags) {
  static auto* const call = original<decltype(sync_file_range)>("sync_file_range");
  if (access("slow", F_OK) == 0) {
    close(open("struck", O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    usleep(333'000);
  }
  return call(file, offset, count, flags);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
