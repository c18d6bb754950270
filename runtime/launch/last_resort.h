// Ends a process that is stuck, with a message and the exit status 1.
#pragma once

#include <string_view>

#include "runtime/support/wait_point.h"

namespace meshwright {

// From now on, if a rank does not come back though its run has failed. `label` starts the message,
// and lives for as long as the process.
void exitWhenStuck(std::string_view label);

// If the process, whose work is over, has not ended within `limit`.
void limitExit(int rank, Clock::duration limit);

}  // namespace meshwright
