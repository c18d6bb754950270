// The transport for ranks that are processes.
#pragma once

#include <memory>

#include "runtime/comm/communicator.h"
#include "runtime/comm/process_group.h"

namespace meshwright {

// Its communicator needs a link between any two processes, and a device that works in the host's
// memory and does its work as it is queued. Everything else works over any link.
std::unique_ptr<Transport> createProcessTransport(std::shared_ptr<ProcessGroup> processes);

}  // namespace meshwright
