#include "tools/compile/exhaustion.h"

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/ErrorHandling.h"
#include "llvm/Support/Signals.h"

namespace meshwright {
namespace {

constexpr const char* kOutOfMemory =
    "out of memory; raise the limit (ulimit -v, ulimit -d), or free some";
constexpr const char* kOutOfThreads =
    "out of memory or of threads; raise the limit (ulimit -v, ulimit -d, ulimit -u)";

const char* exhaustedTool = "meshwright";
struct sigaction earlierFaultAction;

/// Any thread may call it, and it allocates nothing.
[[noreturn]] void exitExhausted(const char* cause) {
  flockfile(stderr);  // For good, so that only one thread speaks.
  std::fprintf(stderr, "%s: error: %s\n", exhaustedTool, cause);
  llvm::sys::RunInterruptHandlers();  // Removes unfinished files.
  std::_Exit(1);
}

/// Once it returns, LLVM aborts for a fault of the compiler's, and otherwise exits with 1.
void onFatalError(void* /*data*/, const char* reason, bool /*isCrash*/) {
  if (llvm::StringRef(reason).starts_with("pthread_create failed")) exitExhausted(kOutOfThreads);
  std::fprintf(stderr, "%s: error: %s\n", exhaustedTool, reason);
}

/// MLIR builds an op in what malloc() returns, without looking at it. Any other fault stays one.
void onMemoryFault(int signal, siginfo_t* fault, void* /*context*/) {
  constexpr uintptr_t kNearNull = 64 << 10;
  if (errno == ENOMEM && fault->si_code == SEGV_MAPERR &&
      reinterpret_cast<uintptr_t>(fault->si_addr) < kNearNull) {
    exitExhausted(kOutOfMemory);
  }
  sigaction(signal, &earlierFaultAction, nullptr);
  std::raise(signal);
}

void watchAllocations() {
  llvm::install_bad_alloc_error_handler(
      [](void*, const char*, bool) { exitExhausted(kOutOfMemory); });
  llvm::install_out_of_memory_new_handler();
}

// The libraries' constructors allocate before main(), and this runs before them.
[[gnu::used, gnu::section(".preinit_array")]] void (*const kWatchFromStart)() = watchAllocations;

}  // namespace

void reportExhaustion(const char* tool) {
  exhaustedTool = tool;
  llvm::install_fatal_error_handler(onFatalError);

  struct sigaction action = {};
  action.sa_sigaction = onMemoryFault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGSEGV, &action, &earlierFaultAction);

  // Blocked, since LLVM would install a handler over SIG_IGN.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

}  // namespace meshwright
