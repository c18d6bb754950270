// What the members of a communicator keep in shared memory. All zeros is the initial state.
#pragma once

#include <nccl.h>

#include <atomic>
#include <cstdint>

#include "tests/emulator/nccl/shared_memory.h"

namespace meshwright::emulator {

inline constexpr int kMostRanks = 64;

enum class Kind { kAllReduce, kAllGather, kReduceScatter, kSend, kReceive };

// What the two ends of a message must agree on.
struct Signature {
  Kind kind = Kind::kAllReduce;
  ncclDataType_t type = ncclInt8;
  ncclRedOp_t reduction = ncclSum;
  uint64_t count = 0;
  bool isCaptured = false;

  bool operator==(const Signature&) const = default;
  bool isCollective() const { return kind != Kind::kSend && kind != Kind::kReceive; }
};

// Holds one message at a time, from one rank to another.
struct Mailbox {
  std::atomic<bool> isFull;
  Signature signature;
  uint64_t offset;  // Of the message's data, from the start of the room.
  uint64_t capacity;
};

struct Member {
  enum class State { kAbsent, kJoining, kJoined, kFinalized, kAborted };

  std::atomic<State> state;
  int size;  // Of the communicator, as this member was told.
  uint64_t host;
  int gpu;
  SharedMemory::Key board;
  // The connections that it has asked for. The last two have a bit for each peer.
  std::atomic<bool> usesCollectives;
  std::atomic<uint64_t> sendsTo;
  std::atomic<uint64_t> receivesFrom;
};

// The data of messages follows it.
struct Room {
  std::atomic<uint64_t> dataBytes;
  Member members[kMostRanks];
  // By sender, then receiver. Collectives and sends are matched independently.
  Mailbox collectives[kMostRanks][kMostRanks];
  Mailbox sends[kMostRanks][kMostRanks];
};

}  // namespace meshwright::emulator
