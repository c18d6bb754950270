#include "runtime/comm/collective_work.h"

#include <algorithm>
#include <cstring>

#include "runtime/program/data_type.h"
#include "runtime/support/errors.h"

namespace meshwright {

using program::Start;

absl::StatusOr<int> memberOf(const Collective& collective, int rank) {
  const auto found = std::ranges::find(collective.members, rank);
  if (found != collective.members.end())
    return static_cast<int>(found - collective.members.begin());
  return invalidInput("rank ", rank, " is not a member of ", collective.description);
}

CollectiveWork::CollectiveWork(const Collective& collective)
    : width_(byteWidth(collective.type)),
      reducer_(findReducer(collective.type, collective.reduction)),
      sources_(collective.members.size()),
      destinations_(collective.members.size()) {
  const std::vector<int64_t>& counts = collective.counts;
  if (collective.kind == Start::ALL_REDUCE) {
    addInChunks({.from = kEveryMember, .to = kEveryMember, .count = counts.front()});
  } else if (collective.kind == Start::ALL_TO_ALL) {
    addAllToAll(counts);
  } else if (collective.kind == Start::SEND_RECV) {
    for (const program::Piece& piece : collective.pieces) {
      addInChunks({piece.sender(), piece.source_offset(), piece.receiver(),
                   piece.destination_offset(), piece.count()});
    }
  } else {
    int64_t offset = 0;
    for (int member = 0; member < std::ssize(counts); offset += counts[member++]) {
      addInChunks(collective.kind == Start::ALL_GATHER
                      ? Chunk{member, 0, kEveryMember, offset, counts[member]}
                      : Chunk{kEveryMember, offset, member, 0, counts[member]});
    }
  }
  if (chunks_.empty()) chunks_.emplace_back();
}

void CollectiveWork::addAllToAll(const std::vector<int64_t>& counts) {
  const int members = static_cast<int>(sources_.size());
  std::vector<int64_t> received(members);
  for (int from = 0; from < members; ++from) {
    int64_t sent = 0;
    for (int to = 0; to < members; ++to) {
      const int64_t count = counts[static_cast<size_t>(from) * members + to];
      addInChunks({from, sent, to, received[to], count});
      sent += count;
      received[to] += count;
    }
  }
}

void CollectiveWork::addInChunks(const Chunk& whole) {
  // Long enough to stream, and short enough that members finish together.
  constexpr int64_t kChunkBytes = 128 << 10;
  const int64_t most = kChunkBytes / width_;
  for (int64_t done = 0; done < whole.count; done += most) {
    chunks_.push_back({whole.from, whole.sourceOffset + done, whole.to,
                       whole.destinationOffset + done, std::min(most, whole.count - done)});
  }
}

void CollectiveWork::setBuffers(int member, std::byte* source, std::byte* destination) {
  sources_[member] = source;
  destinations_[member] = destination;
}

void CollectiveWork::doChunk(uint64_t index) const {
  const Chunk& chunk = chunks_[index];
  if (chunk.count == 0) return;
  std::span targets(destinations_);
  if (chunk.to != kEveryMember) targets = targets.subspan(chunk.to, 1);
  if (chunk.from == kEveryMember) {
    return reducer_(sources_, chunk.sourceOffset, targets, chunk.destinationOffset, chunk.count);
  }
  const std::byte* from = sources_[chunk.from] + chunk.sourceOffset * width_;
  for (std::byte* target : targets) {
    std::byte* to = target + chunk.destinationOffset * width_;
    if (to != from) std::memcpy(to, from, chunk.count * width_);
  }
}

}  // namespace meshwright
