#include "runtime/comm/remote_work.h"

#include <algorithm>
#include <cstring>

#include "runtime/program/data_type.h"

namespace meshwright {
namespace {

using Seat = SharedLedger::Seat;
constexpr int kEveryMember = CollectiveWork::kEveryMember;

}  // namespace

RemoteWork::RemoteWork(const Collective& collective, int member, const SharedLedger::Seat* seats,
                       const PeerMemory& memory, std::vector<std::byte>& scratch)
    : ranks_(collective.members),
      member_(member),
      width_(byteWidth(collective.type)),
      reducer_(findReducer(collective.type, collective.reduction)),
      seats_(seats),
      memory_(memory),
      scratch_(scratch),
      addends_(ranks_.size()),
      chunks_(ranks_.size()) {
  const CollectiveWork work(collective);
  for (const Chunk& chunk : work.chunks()) {
    if (chunk.count == 0) continue;
    size_t owner = chunkCount_++ * ranks_.size() / work.chunkCount();
    if (chunk.from != kEveryMember) owner = chunk.from;
    if (chunk.to != kEveryMember) owner = chunk.to;
    chunks_[owner].push_back(chunk);
    const size_t rooms = chunk.from == kEveryMember ? ranks_.size() : 1;
    scratch.resize(std::max(scratch.size(), rooms * chunk.count * width_));
  }
}

bool RemoteWork::fetch(const Chunk& chunk, int member, std::byte* room) const {
  return memory_.read(ranks_[member], seats_[member].source + (chunk.sourceOffset * width_), room,
                      chunk.count * width_);
}

const std::byte* RemoteWork::produce(const Chunk& chunk, std::byte* room) {
  const auto own = [&] { return seats_[member_].source + (chunk.sourceOffset * width_); };
  if (chunk.from == member_) return own();
  if (chunk.from != kEveryMember) return fetch(chunk, chunk.from, room) ? room : nullptr;
  for (int member = 0; member < std::ssize(ranks_); ++member) {
    addends_[member] = member == member_ ? own() : &scratch_[member * chunk.count * width_];
    if (member != member_ && !fetch(chunk, member, addends_[member])) return nullptr;
  }
  reducer_(addends_, 0, {&room, 1}, 0, chunk.count);
  return room;
}

bool RemoteWork::doChunk(int owner, uint64_t index) {
  const Chunk& chunk = chunks_[owner][index];
  const size_t bytes = chunk.count * width_;
  const auto receives = [&](int member) { return chunk.to == member || chunk.to == kEveryMember; };
  const auto targetOf = [&](int member) {
    return seats_[member].destination + (chunk.destinationOffset * width_);
  };
  const std::byte* result = produce(chunk, receives(member_) ? targetOf(member_) : scratch_.data());
  if (result == nullptr) return false;
  for (int member = 0; member < std::ssize(ranks_); ++member) {
    if (!receives(member)) continue;
    const Seat& seat = seats_[member];
    if (chunk.from == member && targetOf(member) == seat.source + (chunk.sourceOffset * width_)) {
      continue;
    }
    if (member != member_) {
      if (!memory_.write(ranks_[member], targetOf(member), result, bytes)) return false;
    } else if (result != targetOf(member)) {
      std::memcpy(targetOf(member), result, bytes);
    }
  }
  return true;
}

}  // namespace meshwright
