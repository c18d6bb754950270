// The transport for ranks that are processes.
#pragma once

#include <memory>

#include "runtime/comm/communicator.h"
#include "runtime/comm/process_group.h"

namespace meshwright {

// Its communicator needs a link between any two processes, and a device that works in the host's
// memory and does its work as it is queued. Everything else works over any link.
std::unique_ptr<Transport> createProcessTransport(std::shared_ptr<ProcessGroup> processes);

// The same, but if the processes are on one machine and may, its communicator needs no messages.
// Every process calls it. With `spin`, see WaitPoint.
absl::StatusOr<std::unique_ptr<Transport>> createNearestTransport(
    std::shared_ptr<ProcessGroup> processes, bool spin);

}  // namespace meshwright
