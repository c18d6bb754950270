// Runs a program without its machine code.
#pragma once

#include "runtime/session/backend.h"

namespace meshwright::fuzz {

// Ranks are threads, and an arena is on the heap, where a sanitizer guards it. The CPU's own
// products and copies run if they are small. Any other instruction only touches its operands' ends.
absl::StatusOr<Backend> createKernellessBackend(const program::Program& program,
                                                const BackendOptions& options);

}  // namespace meshwright::fuzz
