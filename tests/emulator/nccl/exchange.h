// A group of NCCL operations as work on a stream.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "tests/emulator/core/races.h"
#include "tests/emulator/core/scheduler.h"
#include "tests/emulator/nccl/communicator.h"

namespace meshwright::emulator {

// One call, such as ncclAllReduce or ncclSend.
struct Request {
  std::shared_ptr<Communicator> communicator;
  Signature signature;
  Range source;
  Range destination;
  int peer = 0;  // Of a send or a receive.
};

// The requests make progress together, and in order where they share a peer.
Work exchangeWork(std::vector<Request> requests);

}  // namespace meshwright::emulator
