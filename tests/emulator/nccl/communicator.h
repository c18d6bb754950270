// One rank's end of a communicator, and the call that is in progress on it.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "tests/emulator/core/context.h"
#include "tests/emulator/nccl/room.h"
#include "tests/emulator/nccl/shared_memory.h"

namespace meshwright::emulator {

// The part of a call that depends on other ranks.
struct Pending {
  std::string awaited;
  std::function<ncclResult_t()> poll;  // Gives ncclInProgress until the call is over.
};

class Communicator {
 public:
  static constexpr const char* kKind = "communicator";

  Communicator(std::unique_ptr<SharedMemory> shared, int ownRank, int ranks, bool blocking);

  Room& room() const { return *reinterpret_cast<Room*>(memory->data()); }
  Member& self() const { return room().members[rank]; }
  bool isAborted() const { return self().state == Member::State::kAborted; }
  bool isInGraph() const { return graphToken.use_count() > 1; }
  // "rank 1 (GPU 3)"
  std::string describe(int member) const;

  // For every call but ncclCommGetAsyncError and ncclCommAbort.
  void requireIdle() const;
  // Blocks until the call is over or, if the communicator is non-blocking, leaves it in progress.
  ncclResult_t start(Pending call);
  ncclResult_t finish(const Pending& call);
  // What ncclCommGetAsyncError gives.
  ncclResult_t pollState();
  void abort();

  std::unique_ptr<SharedMemory> memory;
  int rank;
  int size;
  bool isBlocking;
  Resource resource;
  ncclResult_t error = ncclSuccess;  // Fatal, and so never reset.
  int queuedOperations = 0;
  std::shared_ptr<void> graphToken = std::make_shared<char>();

 private:
  std::function<ncclResult_t()> pending_;
  int pollsToRefuse_ = 0;
};

// Keeps `detail`, a literal, for ncclGetLastError.
ncclResult_t failWith(ncclResult_t error, const char* detail);
const char* lastErrorDetail();

}  // namespace meshwright::emulator
