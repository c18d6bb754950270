// Tells weights that training has spoilt from those that are meant to hold infinities.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "runtime/checkpoint/claim.h"

namespace meshwright {

struct NonFiniteValues {
  bool hasNan = false;
  int64_t infinities = 0;
};

NonFiniteValues findNonFiniteValues(program::DataType type, std::span<const std::byte> bytes);

// `what` is what the parameter holds.
absl::Status hasDiverged(std::string_view parameter, std::string_view what);

// Fails if a parameter of `manifest` has more infinities than in the folder's latest checkpoint
// that `run` may remove. `infinities` has the counts that are not 0, by the parameter's name.
absl::Status checkNoNewInfinities(const Manifest& manifest,
                                  const std::map<std::string, int64_t>& infinities,
                                  const std::string& folder, const RunInFolder& run);

}  // namespace meshwright
