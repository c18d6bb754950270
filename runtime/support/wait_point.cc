#include "runtime/support/wait_point.h"

#include <thread>

namespace meshwright {
namespace {

// A few times the cost of sleeping and being woken in a virtual machine.
constexpr std::chrono::microseconds kSpinTime(200);
// From then until this, a waiter offers its core to any other thread that could use it.
constexpr std::chrono::microseconds kYieldTime(4000);

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

bool spinUntil(absl::FunctionRef<bool()> ready) {
  constexpr int kTriesPerClockRead = 64;
  const Clock::time_point begin = Clock::now();
  for (Clock::duration waited{}; waited < kYieldTime; waited = Clock::now() - begin) {
    if (waited > kSpinTime) std::this_thread::yield();
    for (int attempt = 0; attempt < kTriesPerClockRead; ++attempt) {
      if (ready()) return true;
      relax();
    }
  }
  return false;
}

bool WaitPoint::block(absl::FunctionRef<bool()> ready, std::optional<Clock::duration> timeout) {
  if (spin_ && spinUntil(ready)) return true;
  std::unique_lock lock(mutex_);
  ++sleepers_;
  if (!timeout) condition_.wait(lock, ready);
  const bool met = !timeout || condition_.wait_for(lock, *timeout, ready);
  --sleepers_;
  return met;
}

void WaitPoint::wakeSleepers() {
  // A sleeper holds the mutex from its last look at the condition until it sleeps.
  mutex_.lock();
  mutex_.unlock();
  condition_.notify_all();
}

}  // namespace meshwright
