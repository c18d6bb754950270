// Finds out whether the processes of a run were given the same things.
#pragma once

#include <span>
#include <string>

#include "absl/status/status.h"
#include "runtime/comm/process_group.h"

namespace meshwright {

struct Fact {
  std::string subject;  // "--steps".
  std::string value;    // As a message shows it.
};

// All processes call it, and all fail if some differ from the most in a fact, or in having it.
absl::Status checkAgreement(ProcessGroup& processes, std::span<const Fact> facts);

}  // namespace meshwright
