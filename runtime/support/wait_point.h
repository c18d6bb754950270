// Lets threads wait for a condition on atomics, at almost no cost to a notifier when none sleeps.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>

#include "absl/functional/function_ref.h"

namespace meshwright {

using Clock = std::chrono::steady_clock;

// Polls `ready` for about as long as ranks in step wait for each other, and says if it came true.
bool spinUntil(absl::FunctionRef<bool()> ready);

class WaitPoint {
 public:
  // Spinning saves the cost of a wake-up, but only helps if every thread has a core to itself.
  explicit WaitPoint(bool spin) : spin_(spin) {}

  // Returns false if `timeout` passes first. `ready` reads sequentially consistent atomics.
  bool await(absl::FunctionRef<bool()> ready, std::optional<Clock::duration> timeout = {}) {
    return ready() || block(ready, timeout);
  }

  // Call it after changing what a waiter's `ready` reads.
  void notify() {
    if (sleepers_ > 0) wakeSleepers();
  }

 private:
  bool block(absl::FunctionRef<bool()> ready, std::optional<Clock::duration> timeout);
  void wakeSleepers();

  const bool spin_;
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable condition_;
};

}  // namespace meshwright
