// Waiting for a GPU. A blocking call could not be ended when a peer fails, so every wait polls.
#pragma once

#include <algorithm>
#include <thread>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/support/wait_point.h"

namespace meshwright::cuda {

// Returns when `done` gives true or an error. It naps for a small part of what it has waited.
inline absl::Status pollUntil(absl::FunctionRef<absl::StatusOr<bool>()> done) {
  constexpr Clock::duration kSpinTime = std::chrono::microseconds(200);
  constexpr Clock::duration kLongestNap = std::chrono::milliseconds(1);
  const Clock::time_point begin = Clock::now();
  while (true) {
    const absl::StatusOr<bool> result = done();
    if (!result.ok() || *result) return result.status();
    const Clock::duration waited = Clock::now() - begin;
    if (waited > kSpinTime) std::this_thread::sleep_for(std::min(waited / 128, kLongestNap));
  }
}

// Counts time, but not that for which the process was suspended. It must be read often.
class Stopwatch {
 public:
  Clock::duration read() {
    constexpr Clock::duration kLongestGap = std::chrono::seconds(1);
    const Clock::time_point now = Clock::now();
    total_ += std::min(now - last_, kLongestGap);
    last_ = now;
    return total_;
  }

 private:
  Clock::time_point last_ = Clock::now();
  Clock::duration total_{};
};

}  // namespace meshwright::cuda
