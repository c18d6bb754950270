// Collects calls between ncclGroupStart and ncclGroupEnd. Any other call is a group of its own.
#pragma once

#include <memory>

#include "tests/emulator/core/stream.h"
#include "tests/emulator/nccl/communicator.h"
#include "tests/emulator/nccl/exchange.h"

namespace meshwright::emulator {

void openGroup();
ncclResult_t closeGroup();

ncclResult_t addToGroup(Request request, std::shared_ptr<Stream> stream);
// For calls that create or finalize a communicator.
ncclResult_t addToGroup(std::shared_ptr<Communicator> communicator, Pending call);

}  // namespace meshwright::emulator
