// A collective among buffers in one address space, cut into chunks that any thread can do.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "runtime/comm/communicator.h"
#include "runtime/comm/reduction.h"

namespace meshwright {

// The position of `rank` among the members.
absl::StatusOr<int> memberOf(const Collective& collective, int rank);

// Chunks are independent, and the result does not depend on who does which.
class CollectiveWork {
 public:
  static constexpr int kEveryMember = -1;

  // Moves `count` elements between members. From every member, it is a reduction.
  struct Chunk {
    int from = 0;
    int64_t sourceOffset = 0;
    int to = 0;
    int64_t destinationOffset = 0;
    int64_t count = 0;
  };

  // Ignores the buffers of `collective`.
  explicit CollectiveWork(const Collective& collective);

  // Every member's buffers must be set before a chunk is done.
  void setBuffers(int member, std::byte* source, std::byte* destination);
  // At least 1.
  uint64_t chunkCount() const { return chunks_.size(); }
  const std::vector<Chunk>& chunks() const { return chunks_; }
  void doChunk(uint64_t index) const;

 private:
  void addInChunks(const Chunk& whole);
  void addAllToAll(const std::vector<int64_t>& counts);

  int64_t width_;
  Reducer reducer_;
  std::vector<std::byte*> sources_;
  std::vector<std::byte*> destinations_;
  std::vector<Chunk> chunks_;
};

}  // namespace meshwright
