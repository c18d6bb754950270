// A collective's chunks, done by one member on buffers that lie in the members' processes.
#pragma once

#include <vector>

#include "runtime/comm/collective_work.h"
#include "runtime/comm/peer_memory.h"
#include "runtime/comm/shared_ledger.h"

namespace meshwright {

// Any member can do any chunk, but each has an owner, for whom it takes the fewest copies.
class RemoteWork {
 public:
  // `seats` hold the members' buffers by the time that a chunk is done. It enlarges `scratch`.
  RemoteWork(const Collective& collective, int member, const SharedLedger::Seat* seats,
             const PeerMemory& memory, std::vector<std::byte>& scratch);

  uint64_t chunkCount() const { return chunkCount_; }
  uint64_t chunkCountOf(int owner) const { return chunks_[owner].size(); }
  // False if a member's process is gone.
  bool doChunk(int owner, uint64_t index);

 private:
  using Chunk = CollectiveWork::Chunk;

  // Where the chunk's result lies in this process: in `room`, or in this member's own source.
  const std::byte* produce(const Chunk& chunk, std::byte* room);
  bool fetch(const Chunk& chunk, int member, std::byte* room) const;

  const std::vector<int> ranks_;
  const int member_;
  const int64_t width_;
  const Reducer reducer_;
  const SharedLedger::Seat* const seats_;
  const PeerMemory& memory_;
  std::vector<std::byte>& scratch_;
  std::vector<std::byte*> addends_;
  std::vector<std::vector<Chunk>> chunks_;  // By owner.
  uint64_t chunkCount_ = 0;
};

}  // namespace meshwright
