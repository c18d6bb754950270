// Runs work in child processes. They are forked, so the caller must not have started a thread or
// the CUDA driver.
#pragma once

#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "runtime/comm/socket_link.h"

namespace meshwright {

// Calls `work` in each of `count` children, with sockets between child 0 and each other one.
// Returns when all have ended, with the first failure.
//
// SIGINT, SIGTERM and SIGUSR1 are passed on, and the second of them kills the children. After a
// failure the others have `grace` to end by themselves, and once one has done its work, all have
// `timeout`. No child outlives this process.
absl::Status runInChildren(int count, Clock::duration grace, std::optional<Clock::duration> timeout,
                           absl::FunctionRef<absl::Status(int rank, PeerSockets sockets)> work);

}  // namespace meshwright
