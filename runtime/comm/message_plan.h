// One member's share of a collective, as messages to and from the other members.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "runtime/comm/communicator.h"
#include "runtime/comm/link.h"
#include "runtime/comm/reduction.h"

namespace meshwright {

// The members exchange their first messages, each combines what it has got, and an all-reduce then
// exchanges the combined pieces. A reduction is in member order, as it is within one process.
// A large one is received and combined in segments, so that its scratch space stays small.
class MessagePlan {
 public:
  // With each member j it uses the tags `tags[j]` and `tags[j] + 1`.
  MessagePlan(const Collective& collective, int member, const std::vector<int>& tags);

  // If not, combine() need not wait for the first messages, and there are no second ones.
  bool reduces() const { return reducer_ != nullptr; }
  // Room for the pieces that are to be reduced, from first() until combine() has returned.
  size_t scratchBytes() const { return reducer_ ? segment(0).size() * (sources_.size() - 1) : 0; }

  std::span<Message> first(std::byte* scratch);
  // Those of the first messages that receive the present segment.
  std::span<Message> incoming() { return std::span(first_).first(sources_.size() - 1); }
  bool isAtLastSegment() const { return !reducer_ || piece_.size() - done_ <= segmentBytes_; }
  // Once a segment but the last has been received. incoming() is then to be posted again.
  void combineSegment();
  // Once the first messages have been sent, and the last segment received.
  void combine();
  std::span<Message> second() { return second_; }

 private:
  void addPieces(const Collective& collective, const std::vector<int>& tags);
  std::span<std::byte> segment(size_t start) const {
    return piece_.subspan(start, std::min(segmentBytes_, piece_.size() - start));
  }
  void expectSegment();

  Reducer reducer_ = nullptr;    // Null if the own piece is only copied.
  std::span<std::byte> piece_;   // What this member gives to itself.
  std::byte* result_ = nullptr;  // Where that goes.
  int64_t width_;
  int member_;
  size_t segmentBytes_ = SIZE_MAX;
  size_t done_ = 0;  // Where the present segment starts in the piece.
  std::byte* scratch_ = nullptr;
  std::vector<std::byte*> sources_;  // Of the reduction, by member.
  std::vector<Message> first_;       // The receives come first, in member order.
  std::vector<Message> second_;
};

}  // namespace meshwright
