// The transport for ranks that are threads of one process, with their arenas in its memory.
#pragma once

#include <memory>
#include <optional>

#include "runtime/comm/communicator.h"
#include "runtime/support/wait_point.h"

namespace meshwright {

struct InProcessOptions {
  int worldSize = 1;
  bool spin = false;                       // See WaitPoint.
  std::optional<Clock::duration> timeout;  // See findStall().
};

// Its devices must do their work as it is queued. After an abort, a peer may still be working on a
// rank's buffers, so no arena is freed before every rank has returned.
std::unique_ptr<Transport> createInProcessTransport(const InProcessOptions& options);

}  // namespace meshwright
