// Finds the rank that holds up a run, at the end of any chain of waits.
#pragma once

#include <span>
#include <string>

#include "absl/status/status.h"
#include "runtime/comm/activity.h"

namespace meshwright {

// "rank 3", or "ranks 1, 2, 3".
std::string formatRanks(std::span<const int> ranks);
// "1.5 s".
std::string formatSeconds(Clock::duration time);

// Stands in Sighting::awaited for all the other ranks.
inline constexpr int kEveryRank = -1;

// An error if, for the timeout, a rank has made no progress while another waited for it or while it
// used a file, or all ranks have made none and some wait for each other. `ranks` are all of a run.
absl::Status findStall(std::span<const Sighting> ranks, Clock::duration timeout);

// That `culprit` has stopped answering, and where it and a rank that waits for it were last seen.
absl::Status silenceError(std::span<const Sighting> ranks, int culprit, Clock::duration silence);
// Likewise, that its process is gone.
absl::Status deathError(std::span<const Sighting> ranks, int culprit);
// That `late` have done their work, and their processes have not ended.
absl::Status exitError(std::span<const int> late, Clock::duration timeout);

// Below this, a busy machine would pass for a stalled disk or a stopped process.
inline constexpr Clock::duration kLeastSilence = std::chrono::seconds(1);

}  // namespace meshwright
