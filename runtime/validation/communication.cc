// Replays a step's transfers by the strictest rule of any transport: a transfer finishes only when
// it is at the head of the queue of every member.
#include <algorithm>
#include <map>
#include <numeric>

#include "runtime/program/instruction.h"
#include "runtime/support/status_macros.h"
#include "runtime/validation/checks.h"

namespace meshwright::validation {
namespace {

using program::Instruction;

std::string describe(const program::Program& program, const Instruction& start) {
  return absl::StrCat("the ", instructionName(program, start),
                      atLocation(program, start.location()));
}

// A rank's Starts, in order. A Wait cannot hold up an earlier Start, and every transfer that it can
// name is ahead of the later ones in the queue. So the order of the Starts alone decides.
using Queue = std::vector<const Instruction*>;

absl::StatusOr<Queue> queueOf(const program::Program& program, const program::RankClass& rankClass,
                              const program::Schedule& schedule) {
  Queue queue;
  std::map<std::pair<int, int>, const Instruction*> open;  // By micro-batch and transfer.
  for (const program::TaskCall& call : schedule.calls()) {
    for (const Instruction& instruction : rankClass.tasks(call.task()).instructions()) {
      if (instruction.has_start()) {
        const int transfer = instruction.start().transfer();
        if (!open.try_emplace({call.micro_batch(), transfer}, &instruction).second) {
          return invalidInput("starts transfer ", transfer, " again before its wait");
        }
        queue.push_back(&instruction);
      } else if (instruction.has_wait() &&
                 open.erase({call.micro_batch(), instruction.wait().transfer()}) == 0) {
        return invalidInput("waits for transfer ", instruction.wait().transfer(),
                            ", which is not under way");
      }
    }
  }
  if (open.empty()) return queue;
  return invalidInput("never waits for ", describe(program, *open.begin()->second));
}

bool agree(const program::Start& a, const program::Start& b) {
  return a.kind() == b.kind() && a.type() == b.type() && a.reduction() == b.reduction() &&
         std::ranges::equal(a.counts(), b.counts()) &&
         (a.kind() != program::Start::SEND_RECV || a.group_set() == b.group_set());
}

class Replay {
 public:
  Replay(const program::Program& program, std::vector<std::span<const Instruction* const>> queues)
      : program_(program), queues_(std::move(queues)) {}

  absl::Status run() {
    std::vector<int> moved(queues_.size());
    std::iota(moved.begin(), moved.end(), 0);
    std::map<std::vector<int>, size_t> arrivals;  // How many members have each group at the head.
    while (!moved.empty()) {
      const int rank = moved.back();
      moved.pop_back();
      const std::vector<int> group = groupAtHead(rank);
      if (group.empty() || ++arrivals[group] < group.size()) continue;
      arrivals[group] = 0;
      MW_RETURN_IF_ERROR(finishHead(group));
      moved.insert(moved.end(), group.begin(), group.end());
    }
    return checkAllFinished();
  }

 private:
  std::vector<int> groupAtHead(int rank) const {
    if (queues_[rank].empty()) return {};
    return groupOf(program_.group_sets(queues_[rank].front()->start().group_set()), rank);
  }

  absl::Status finishHead(const std::vector<int>& group) {
    const Instruction& first = *queues_[group.front()].front();
    for (int rank : group) {
      const Instruction& own = *queues_[rank].front();
      if (!agree(first.start(), own.start())) {
        return invalidInput(describe(program_, first), " of rank ", group.front(), " meets ",
                            describe(program_, own), " of rank ", rank,
                            ", which differs in kind, type, reduction or counts, or in its pieces");
      }
      queues_[rank] = queues_[rank].subspan(1);
    }
    return absl::OkStatus();
  }

  absl::Status checkAllFinished() const {
    for (int rank = 0; rank < std::ssize(queues_); ++rank) {
      const std::vector<int> group = groupAtHead(rank);
      for (int peer : group) {
        if (groupAtHead(peer) == group) continue;
        return invalidInput("rank ", rank, " would wait for ever in ",
                            describe(program_, *queues_[rank].front()), ", since rank ", peer,
                            queues_[peer].empty()
                                ? " has no more transfers"
                                : " is in " + describe(program_, *queues_[peer].front()));
      }
    }
    return absl::OkStatus();
  }

  const program::Program& program_;
  std::vector<std::span<const Instruction* const>> queues_;  // What is left, by rank.
};

}  // namespace

absl::Status checkCommunication(const program::Program& program, bool train) {
  std::vector<Queue> classQueues;
  classQueues.reserve(program.rank_classes_size());
  std::vector<std::span<const Instruction* const>> queues(program.world_size());
  for (const program::RankClass& rankClass : program.rank_classes()) {
    auto queue = queueOf(program, rankClass, train ? rankClass.train() : rankClass.eval());
    MW_RETURN_IF_ERROR(withPrefix(queue.status(), absl::StrCat("rank ", rankClass.ranks(0), " ")));
    classQueues.push_back(*std::move(queue));
    for (int rank : rankClass.ranks()) queues[rank] = classQueues.back();
  }
  return Replay(program, std::move(queues)).run();
}

}  // namespace meshwright::validation
