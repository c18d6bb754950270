// Checks a program before anything relies on it.
#pragma once

#include "absl/status/status.h"
#include "runtime/program/program.pb.h"
#include "runtime/support/limits.h"

namespace meshwright {

// After it, every index and size in the program can be used unchecked, every operand lies in its
// arena, and no rank can wait for ever. What the kernels' machine code does is taken on trust.
absl::Status validateProgram(const program::Program& program);

}  // namespace meshwright
