// One member's share of a collective, as messages to and from the other members.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "runtime/comm/communicator.h"
#include "runtime/comm/link.h"
#include "runtime/comm/reduction.h"

namespace meshwright {

// The members exchange their first messages, each combines what it has got, and an all-reduce then
// exchanges the combined pieces. A reduction is in member order, as it is within one process.
class MessagePlan {
 public:
  // With each member j it uses the tags `tags[j]` and `tags[j] + 1`.
  MessagePlan(const Collective& collective, int member, const std::vector<int>& tags);

  // If not, combine() need not wait for the first messages, and there are no second ones.
  bool reduces() const { return reducer_ != nullptr; }
  // Room for the pieces that are to be reduced, from first() until combine() has returned.
  size_t scratchBytes() const { return reducer_ ? piece_.size() * (sources_.size() - 1) : 0; }

  std::span<Message> first(std::byte* scratch);
  // Once the first messages have been sent and received.
  void combine();
  std::span<Message> second() { return second_; }

 private:
  void addPieces(const Collective& collective, const std::vector<int>& tags);

  Reducer reducer_ = nullptr;    // Null if the own piece is only copied.
  std::span<std::byte> piece_;   // What this member gives to itself.
  std::byte* result_ = nullptr;  // Where that goes.
  int64_t width_;
  int member_;
  std::vector<std::byte*> sources_;  // Of the reduction, by member.
  std::vector<Message> first_;       // The receives come first, in member order.
  std::vector<Message> second_;
};

}  // namespace meshwright
