// Lets the processes of a run that is on one machine reach each other's memory.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/comm/process_group.h"

namespace meshwright {

// The kernel copies between the processes' own arenas, which so stay private and on huge pages. For
// their counters they share one region, which has no name and ends with the last of them.
class PeerMemory {
 public:
  // Its pages take memory only once they are used.
  static constexpr size_t kRegionBytes = size_t{256} << 20;

  // Every process calls it. Null for all if one is on another machine, is not allowed to reach the
  // others, or has MESHWRIGHT_SHARED_MEMORY=0.
  static absl::StatusOr<std::unique_ptr<PeerMemory>> open(ProcessGroup& processes);

  PeerMemory(const PeerMemory&) = delete;
  PeerMemory& operator=(const PeerMemory&) = delete;
  ~PeerMemory();

  // It starts as zeros.
  std::byte* region() const { return region_; }

  // `theirs` is an address in the process of `rank`. False if that process is gone.
  bool read(int rank, const std::byte* theirs, std::byte* own, size_t bytes) const;
  bool write(int rank, std::byte* theirs, const std::byte* own, size_t bytes) const;

 private:
  PeerMemory() = default;
  bool map(int file);

  std::vector<pid_t> processes_;  // By rank.
  std::byte* region_ = nullptr;
};

}  // namespace meshwright
