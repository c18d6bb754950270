#include "tests/emulator/ptx/warp_runner.h"

#include <algorithm>

namespace meshwright::ptx {

using Flow = Instruction::Flow;

WarpRunner::WarpRunner(const Kernel& kernel, const Warp& warp, Lanes lanes, bool dropsBarriers)
    : code_(kernel.code.data()), warp_(warp), lanes_(lanes), dropsBarriers_(dropsBarriers) {
  join(0, lanes, false);
}

std::optional<uint32_t> WarpRunner::run() {
  // The group that is furthest behind goes first, so that it catches up with the others.
  while (warp_.fault->reason.empty()) {
    const auto ready = std::ranges::find(groups_, false, &Group::isWaiting);
    if (ready == groups_.end()) break;
    const Group group = *ready;
    groups_.erase(ready);
    advance(group.place, group.lanes);
  }
  if (groups_.empty() || !warp_.fault->reason.empty()) return std::nullopt;

  const Group first = groups_.front();
  const Instruction& instruction = code_[first.place];
  if (instruction.flow == Flow::kBarrier && first.lanes == lanes_) {
    groups_.front() = {first.place + 1, lanes_, false};
    return first.place;
  }
  warp_.fail(instruction, std::countr_zero(first.lanes),
             instruction.flow == Flow::kBarrier
                 ? "waits at a barrier that not all threads of the block reach"
                 : "waits for lanes that its mask names and that never come");
  return std::nullopt;
}

void WarpRunner::advance(uint32_t place, Lanes lanes) {
  const auto ahead = std::ranges::upper_bound(groups_, place, {}, &Group::place);
  const uint32_t meeting = ahead == groups_.end() ? ~uint32_t{0} : ahead->place;
  for (; place != meeting && warp_.fault->reason.empty(); ++place) {
    const Instruction& instruction = code_[place];
    const Lanes active = guarded(instruction, lanes);
    if (!active) continue;
    if (instruction.flow == Flow::kNext ||
        (instruction.flow == Flow::kWarpCollective && hasAllMembers(instruction, active))) {
      instruction.run(instruction, warp_, active);
      continue;
    }
    if (instruction.flow == Flow::kBarrier && dropsBarriers_) continue;
    if (instruction.flow == Flow::kBranch) {
      join(instruction.target, active, false);
    } else if (instruction.flow != Flow::kExit) {
      join(place, active, true);
    }
    return join(place + 1, lanes & ~active, false);
  }
  join(place, lanes, false);
}

void WarpRunner::join(uint32_t place, Lanes lanes, bool isWaiting) {
  if (!lanes) return;
  const auto group = std::ranges::lower_bound(groups_, place, {}, &Group::place);
  if (group != groups_.end() && group->place == place) {
    *group = {place, group->lanes | lanes, false};
  } else {
    groups_.insert(group, {place, lanes, isWaiting});
  }
}

Lanes WarpRunner::guarded(const Instruction& instruction, Lanes lanes) const {
  if (instruction.guard == kNoSlot) return lanes;
  const Row& guard = warp_.input(instruction.guard);
  Lanes set = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) set |= (guard[lane] & 1) << lane;
  return lanes & (instruction.guardIsNegated ? ~set : set);
}

bool WarpRunner::hasAllMembers(const Instruction& instruction, Lanes lanes) const {
  const Row& masks = warp_.input(instruction.in[Instruction::kMemberMask]);
  Lanes named = 0;
  forEachLane(lanes, [&](int lane) {
    named |= masks[lane];
    if (!(masks[lane] >> lane & 1)) warp_.fail(instruction, lane, "is not in its own mask");
  });
  return !(named & ~lanes);
}

}  // namespace meshwright::ptx
