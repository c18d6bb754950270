#include "runtime/comm/message_plan.h"

#include <algorithm>

#include "runtime/program/data_type.h"

namespace meshwright {
namespace {

using program::Start;
using Pieces = std::vector<std::span<std::byte>>;  // By member.

// Consecutive pieces of a buffer.
Pieces cut(std::byte* buffer, std::span<const int64_t> counts, int64_t width) {
  Pieces pieces;
  for (int64_t count : counts) {
    pieces.emplace_back(buffer, count * width);
    buffer += count * width;
  }
  return pieces;
}

std::vector<int64_t> evenCounts(int64_t total, int64_t members) {
  std::vector<int64_t> counts(members, total / members);
  for (int64_t member = 0; member < total % members; ++member) ++counts[member];
  return counts;
}

// Below this, sending everything to everyone costs less than a second round of messages.
constexpr int64_t kMostBytesInOneRound = 32 << 10;

// Each is too long for MPI to send it unasked, which would have it buffered.
size_t segmentBytesFor(int members) {
  constexpr size_t kUnit = 256 << 10;
  constexpr int kUnitsOfScratch = 8;
  return kUnit * std::max(1, kUnitsOfScratch / members);
}

}  // namespace

MessagePlan::MessagePlan(const Collective& collective, int member, const std::vector<int>& tags)
    : width_(byteWidth(collective.type)), member_(member), sources_(collective.members.size()) {
  if (collective.kind == Start::SEND_RECV) {
    addPieces(collective, tags);
    return;
  }
  const int members = static_cast<int>(collective.members.size());
  const std::span<const int64_t> counts = collective.counts;
  const auto add = [&](std::vector<Message>& messages, bool isSend, int round,
                       const Pieces& pieces) {
    for (int peer = 0; peer < members; ++peer) {
      if (peer == member) continue;
      messages.push_back({isSend, collective.members[peer], tags[peer] + round, pieces[peer]});
    }
  };

  Pieces sent;
  Pieces received(members);
  result_ = collective.destination;
  if (collective.kind == Start::ALL_GATHER) {
    sent.assign(members, std::span(collective.source, counts[member] * width_));
    received = cut(collective.destination, counts, width_);
    result_ = received[member].data();
  } else if (collective.kind == Start::ALL_TO_ALL) {
    std::vector<int64_t> column(members);
    for (size_t from = 0; from < column.size(); ++from)
      column[from] = counts[from * members + member];
    sent = cut(collective.source, counts.subspan(column.size() * member, members), width_);
    received = cut(collective.destination, column, width_);
    result_ = received[member].data();
  } else if (collective.kind == Start::REDUCE_SCATTER) {
    sent = cut(collective.source, counts, width_);
  } else if (counts.front() * width_ <= kMostBytesInOneRound / members) {
    sent.assign(members, std::span(collective.source, counts.front() * width_));
  } else {
    const std::vector<int64_t> shares = evenCounts(counts.front(), members);
    sent = cut(collective.source, shares, width_);
    const Pieces results = cut(collective.destination, shares, width_);
    result_ = results[member].data();
    add(second_, false, 1, results);
    add(second_, true, 1, Pieces(members, results[member]));
  }
  if (collective.kind == Start::ALL_REDUCE || collective.kind == Start::REDUCE_SCATTER) {
    reducer_ = findReducer(collective.type, collective.reduction);
    segmentBytes_ = segmentBytesFor(members);
  }
  piece_ = sent[member];
  add(first_, false, 0, received);
  while (std::ranges::any_of(sent, [](auto rest) { return !rest.empty(); })) {
    Pieces segments;
    for (std::span<std::byte>& rest : sent) {
      segments.push_back(rest.first(std::min(segmentBytes_, rest.size())));
      rest = rest.subspan(segments.back().size());
    }
    add(first_, true, 0, segments);
  }
}

void MessagePlan::addPieces(const Collective& collective, const std::vector<int>& tags) {
  std::vector<Message> sends;
  for (const program::Piece& piece : collective.pieces) {
    const int sender = piece.sender();
    const int receiver = piece.receiver();
    if (sender != member_ && receiver != member_) continue;
    const auto bytesAt = [&](std::byte* buffer, int64_t offset) {
      return std::span(buffer + offset * width_, piece.count() * width_);
    };
    if (sender == receiver) {
      piece_ = bytesAt(collective.source, piece.source_offset());
      result_ = bytesAt(collective.destination, piece.destination_offset()).data();
    } else if (sender == member_) {
      sends.push_back({true, collective.members[receiver], tags[receiver],
                       bytesAt(collective.source, piece.source_offset())});
    } else {
      first_.push_back({false, collective.members[sender], tags[sender],
                        bytesAt(collective.destination, piece.destination_offset())});
    }
  }
  first_.insert(first_.end(), sends.begin(), sends.end());
}

std::span<Message> MessagePlan::first(std::byte* scratch) {
  scratch_ = scratch;
  done_ = 0;
  if (reducer_ != nullptr) expectSegment();
  return first_;
}

void MessagePlan::expectSegment() {
  const std::span<std::byte> own = segment(done_);
  sources_[member_] = own.data();
  for (int index = 0; Message& message : incoming()) {
    message.bytes = {scratch_ + (index * own.size()), own.size()};
    sources_[index < member_ ? index : index + 1] = message.bytes.data();
    ++index;
  }
}

void MessagePlan::combineSegment() {
  combine();
  done_ += segmentBytes_;
  expectSegment();
}

void MessagePlan::combine() {
  if (reducer_ == nullptr) {
    if (piece_.data() != result_) std::ranges::copy(piece_, result_);
  } else {
    reducer_(sources_, 0, {&result_, 1}, static_cast<int64_t>(done_) / width_,
             std::ssize(segment(done_)) / width_);
  }
}

}  // namespace meshwright
