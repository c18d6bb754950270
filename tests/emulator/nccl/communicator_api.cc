// NCCL's functions that create, poll and end communicators.
#include <nccl.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <span>
#include <string_view>

#include "tests/emulator/core/call.h"
#include "tests/emulator/core/handles.h"
#include "tests/emulator/core/settings.h"
#include "tests/emulator/nccl/deadlock.h"
#include "tests/emulator/nccl/group.h"

using namespace meshwright::emulator;

namespace {

using State = Member::State;

constexpr uint64_t kRoomBytes = uint64_t{16} << 30;
constexpr std::string_view kIdMark = "emulated NCCL";

// The rooms of this process's unique ids, until all their members have joined.
using Invitations = std::map<SharedMemory::Key, std::unique_ptr<SharedMemory>>;

std::span<const Member> membersOf(const Communicator& communicator) {
  return {communicator.room().members, static_cast<size_t>(communicator.size)};
}

bool allHaveReached(const Communicator& communicator, State state) {
  return std::ranges::all_of(membersOf(communicator),
                             [&](const Member& member) { return member.state >= state; });
}

uint64_t hostHash() {
  static const char* const name = std::getenv("NCCL_HOSTID");
  static const uint64_t hash = std::hash<std::string_view>()(name ? name : "");
  return hash;
}

bool isBlocking(const ncclConfig_t* config) {
  if (!config) return true;
  const ncclConfig_t fresh = NCCL_CONFIG_INITIALIZER;
  require(config->magic == fresh.magic, "the config does not come from NCCL_CONFIG_INITIALIZER");
  require(config->blocking == fresh.blocking || config->blocking == 0 || config->blocking == 1,
          "config.blocking is ", config->blocking);
  return config->blocking != 0;
}

void join(const Communicator& communicator) {
  Member& self = communicator.self();
  require(self.state.exchange(State::kJoining) == State::kAbsent, "rank ", communicator.rank,
          " has already joined with this unique id");
  const Ordinal device = communicator.resource.device();
  self.size = communicator.size;
  self.host = hostHash();
  self.gpu = settings().gpus[device];
  self.board = boardOf(device);
  self.state = State::kJoined;
}

ncclResult_t pollJoining(const Communicator& communicator, const SharedMemory::Key& key) {
  for (const Member& member : communicator.room().members) {
    require(member.state < State::kJoined || member.size == communicator.size,
            "mismatch: one rank ", "joins a communicator of ", communicator.size,
            " ranks, and another of ", member.size);
  }
  if (!allHaveReached(communicator, State::kJoined)) return ncclInProgress;
  immortal<Invitations>().erase(key);
  for (const Member& one : membersOf(communicator)) {
    for (const Member& other : membersOf(communicator)) {
      if (&one != &other && one.host == other.host && one.gpu == other.gpu) {
        return failWith(ncclInvalidUsage, "Duplicate GPU detected: two ranks are on one device");
      }
    }
  }
  return ncclSuccess;
}

// Ends when this rank's operations have, and every other rank has come as far.
Pending finalization(Communicator& communicator) {
  communicator.requireIdle();
  require(!communicator.isInGraph(),
          "a graph still holds an operation of the communicator, so NCCL would wait for ever");
  const auto poll = [&communicator] {
    if (communicator.queuedOperations > 0) return ncclInProgress;
    return allHaveReached(communicator, State::kFinalized) ? ncclSuccess : ncclInProgress;
  };
  communicator.self().state = State::kFinalized;
  return {"the communicator's operations to end, and its other ranks to finalize", poll};
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  output(version) = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  constexpr const char* kTexts[] = {"no error",
                                    "unhandled cuda error",
                                    "system error",
                                    "internal error",
                                    "invalid argument",
                                    "invalid usage",
                                    "remote process exited or there was a network error",
                                    "NCCL operation in progress"};
  return result < std::size(kTexts) ? kTexts[result] : "unknown result code";
}

const char* ncclGetLastError(ncclComm_t /*unused*/) {
  const Call call;
  return lastErrorDetail();
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const Call call;
  std::unique_ptr<SharedMemory> memory = SharedMemory::create(kRoomBytes);
  const SharedMemory::Key key = memory->key();
  immortal<Invitations>()[key] = std::move(memory);
  output(id) = {};
  kIdMark.copy(id->internal, kIdMark.size());
  std::memcpy(id->internal + kIdMark.size(), &key, sizeof(key));
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* result, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  const Call call;
  requireNoCapture();
  require(rank >= 0 && rank < size, "there is no rank ", rank, " among ", size);
  require(size <= kMostRanks, "more than ", kMostRanks, " ranks are not emulated");
  require(kIdMark == std::string_view(id.internal, kIdMark.size()),
          "the id does not come from ncclGetUniqueId");
  SharedMemory::Key key;
  std::memcpy(static_cast<void*>(&key), id.internal + kIdMark.size(), sizeof(key));
  std::unique_ptr<SharedMemory> memory = SharedMemory::open(key);
  output(result) = nullptr;
  if (!memory)
    return failWith(ncclSystemError, "the unique id is used up, or its process has ended");
  const auto communicator =
      std::make_shared<Communicator>(std::move(memory), rank, size, isBlocking(config));
  join(*communicator);
  Handles<Communicator>::add(result, communicator);
  const auto poll = [joined = communicator.get(), key] { return pollJoining(*joined, key); };
  return addToGroup(communicator, {"the other ranks to join the communicator", poll});
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* state) {
  const Call call;
  output(state) = Handles<Communicator>::get(handle)->pollState();
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  const Call call;
  const auto communicator = Handles<Communicator>::get(handle);
  if (communicator->error != ncclSuccess) return communicator->error;
  require(communicator->self().state == State::kJoined, "the communicator is already finalized");
  return addToGroup(communicator, finalization(*communicator));
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  const Call call;
  if (!handle) return ncclSuccess;
  const auto communicator = Handles<Communicator>::remove(handle);
  require(communicator->error == ncclSuccess, "the communicator has failed; call ncclCommAbort");
  communicator->resource.release();
  return communicator->finish(finalization(*communicator));
}

// The operations end at once, but only when their streams reach them. NCCL waits for that, and for
// the graphs that hold any to be destroyed.
ncclResult_t ncclCommAbort(ncclComm_t handle) {
  const Call call;
  if (!handle) return ncclSuccess;
  const auto communicator = Handles<Communicator>::remove(handle);
  communicator->abort();
  blockUntil([&] { return communicator->queuedOperations == 0 && !communicator->isInGraph(); },
             "the communicator's operations to end, and their graphs to be destroyed");
  return ncclSuccess;
}
