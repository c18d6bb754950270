// Collectives among the processes of one machine, which reach into each other's arenas.
#pragma once

#include <memory>

#include "runtime/comm/communicator.h"
#include "runtime/comm/peer_memory.h"

namespace meshwright {

// Failures and timeouts go through `processes`. With `spin`, see WaitPoint.
std::unique_ptr<Communicator> createSharedCommunicator(ProcessGroup& processes,
                                                       const PeerMemory& memory, bool spin);

}  // namespace meshwright
