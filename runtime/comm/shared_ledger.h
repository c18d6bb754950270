// The counters through which the processes of one machine meet, in memory that they share.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/support/wait_point.h"

namespace meshwright {

// Records are found by following links, and the first process to need one adds it. So no process
// waits for another to prepare a transfer. All start as zeros.
class SharedLedger {
 public:
  using Link = std::atomic<uint64_t>;  // A record's offset, or 0.

  struct alignas(64) Group {
    Link next;
    Link firstMeeting;
    uint64_t size;  // Its members' ranks follow.
    std::atomic<uint32_t> changes;
    std::atomic<uint32_t> sleepers;

    // Returns at the latest after `limit`, and soon after a notify() that follows `ready`.
    void sleepUnless(absl::FunctionRef<bool()> ready, Clock::duration limit);
    void notify();
  };

  // A member's. Here and in a meeting, counters run on from one round to the next.
  struct alignas(64) Seat {
    std::byte* source;
    std::byte* destination;
    std::atomic<uint64_t> roundsStarted;
    std::atomic<uint64_t> chunksTaken;  // Of those that are the member's to do.
  };

  struct alignas(64) Meeting {
    Link next;
    uint64_t signature;  // Of the collective, as the first member to prepare it gave it.
    std::atomic<uint64_t> arrivals;
    std::atomic<uint64_t> chunksDone;

    Seat* seats() { return reinterpret_cast<Seat*>(this + 1); }
  };

  explicit SharedLedger(std::span<std::byte> region) : region_(region) {}

  // Both give null if the region is full.
  Group* groupOf(std::span<const int> members);
  Meeting* meetingAt(Link& link, size_t members, uint64_t signature);

  // Between these two a process may touch its peers' buffers, unless the first gives false.
  bool beginAccess();
  void endAccess();
  // Ends all access for good, so that buffers can be freed though their transfer has not finished.
  void forbidAccess();

 private:
  struct alignas(64) Header {
    std::atomic<uint64_t> used;
    Link firstGroup;
    std::atomic<uint32_t> isForbidden;
    std::atomic<uint32_t> accessors;
  };

  Header& header() const { return *reinterpret_cast<Header*>(region_.data()); }
  template <typename Record>
  Record* follow(Link& link, size_t extraBytes, absl::FunctionRef<void(Record&)> describe);

  std::span<std::byte> region_;
  bool hasForbidden_ = false;
};

}  // namespace meshwright
