#include "runtime/comm/stall_watch.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <system_error>

namespace meshwright {
namespace {

using namespace std::chrono_literals;

std::atomic<LastResort> lastResort = nullptr;

// Follows one rank after the run has failed.
class Lingering {
 public:
  bool isHopeless(const Sighting& seen, Clock::duration elapsed, Clock::duration timeout) {
    // Time for the other local ranks to notice, and to leave the files in order.
    constexpr Clock::duration kLeastTime = 1s;
    time_ = seen.operation.empty() ? 0s : time_ + elapsed;
    return time_ >= kLeastTime && std::max(time_, seen.quiet) >= timeout;
  }

 private:
  Clock::duration time_{};
};

void keepWatch(const std::stop_token& stop, std::span<const Activity> ranks,
               Clock::duration timeout, Clock::duration period, const StallWatch::Judge& judge) {
  pthread_setname_np(pthread_self(), "stall watch");
  std::vector<Sighting> seen(ranks.size());
  std::vector<Lingering> lingering(ranks.size());
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any sleep;
  Clock::time_point previous = Clock::now();
  while (!sleep.wait_for(lock, stop, period, [&] { return stop.stop_requested(); })) {
    const Clock::time_point now = Clock::now();
    // In a longer gap this process was suspended, and the others probably were too.
    const Clock::duration elapsed = std::min(now - std::exchange(previous, now), period + 250ms);
    for (size_t local = 0; local < ranks.size(); ++local) {
      Sighting fresh = ranks[local].look();
      if (fresh.progress == seen[local].progress) fresh.quiet = seen[local].quiet + elapsed;
      seen[local] = std::move(fresh);
    }
    const absl::Status failure = judge(seen, elapsed);
    const LastResort end = lastResort;
    if (failure.ok() || end == nullptr) continue;
    for (size_t local = 0; local < ranks.size(); ++local) {
      if (lingering[local].isHopeless(seen[local], elapsed, timeout)) end(failure);
    }
  }
}

}  // namespace

void setLastResort(LastResort end) { lastResort = end; }

Clock::duration StallWatch::periodFor(Clock::duration timeout, int processes) {
  // The first process hears from each other one in every period.
  return std::clamp<Clock::duration>(timeout / 20, 1ms, 50ms) + (processes * 100us);
}

absl::Status StallWatch::start(std::span<const Activity> ranks, Clock::duration timeout,
                               Clock::duration period, Judge judge) {
  try {
    thread_ = std::jthread(keepWatch, ranks, timeout, period, std::move(judge));
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot start a thread: ", error.what(), "; raise the limit (ulimit -u)"));
  }
  return absl::OkStatus();
}

}  // namespace meshwright
