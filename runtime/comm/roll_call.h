// Each process tells the first what its rank is doing, and gets an answer. So the first can name
// the rank behind a stall, and every process notices when the other end falls silent or dies.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "runtime/comm/activity.h"
#include "runtime/comm/link.h"

namespace meshwright {

// Processes that get the same answer know each other by the same numbers. 0 if it is unknown.
uint64_t processNumbering();

class RollCall {
 public:
  RollCall(int rank, int size, Clock::duration timeout);

  // Called in every period of the watch. An error if the run cannot go on.
  absl::Status take(Link& link, const Sighting& own, Clock::duration elapsed);
  // That the process of `peer` has ended.
  absl::Status mourn(int peer) const;

 private:
  struct Peer {
    Clock::duration silence;
    pid_t process = 0;  // If this one can see it.
  };

  absl::Status checkPeer(Link& link, int peer) const;

  const int rank_;
  const Clock::duration timeout_;
  const uint64_t numbering_ = processNumbering();
  std::vector<Sighting> ranks_;  // The latest news. Only the first process has it of all.
  std::vector<Peer> peers_;      // By rank. For the others there is only the first.
};

}  // namespace meshwright
