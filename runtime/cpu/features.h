// Whether this processor can run a program's kernels.
#pragma once

#include "absl/status/status.h"
#include "runtime/program/program.pb.h"

namespace meshwright::cpu {

// Looks at the architecture, and at the extensions that a compiler uses without being asked to.
absl::Status checkHostSupports(const program::Target& target);

}  // namespace meshwright::cpu
