// Replays a step's transfers by the strictest rule of any transport: a transfer finishes only when
// it is at the head of the queue of every member.
#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>

#include "absl/strings/str_join.h"
#include "runtime/program/data_type.h"
#include "runtime/program/instruction.h"
#include "runtime/support/limits.h"
#include "runtime/support/status_macros.h"
#include "runtime/validation/checks.h"
#include "runtime/validation/lockstep.h"

namespace meshwright::validation {
namespace {

using program::Start;

std::string describe(const program::Program& program, const Started& transfer, int rank) {
  return absl::StrCat("the ", instructionName(program, *transfer.instruction),
                      describePeers(program, transfer.start(), rank),
                      atLocation(program, transfer.instruction->location()), " (task '",
                      transfer.task->name(), "', micro-batch ", transfer.microBatch, ")");
}

std::string describeData(const Start& start) {
  return absl::StrCat(Start::Reduction_Name(start.reduction()), " ", dataTypeName(start.type()),
                      formatShape(start.counts()));
}

// A rank's Starts, in order. A Wait cannot hold up an earlier Start, and every transfer that it can
// name is ahead of the later ones in the queue. So the order of the Starts alone decides.
using Queue = std::vector<Started>;

absl::StatusOr<Queue> queueOf(const program::Program& program, const program::RankClass& rankClass,
                              const program::Schedule& schedule) {
  Queue queue;
  std::map<std::pair<int, int>, Started> open;  // By micro-batch and transfer.
  for (const program::TaskCall& call : schedule.calls()) {
    const program::Task& task = rankClass.tasks(call.task());
    const auto inCall = [&] {
      return absl::StrCat(", in task '", task.name(), "' for micro-batch ", call.micro_batch());
    };
    for (const program::Instruction& instruction : task.instructions()) {
      if (instruction.has_start()) {
        const int transfer = instruction.start().transfer();
        queue.push_back({&instruction, &task, call.micro_batch()});
        if (!open.try_emplace({call.micro_batch(), transfer}, queue.back()).second) {
          return invalidInput("starts transfer ", transfer, " again before its wait", inCall());
        }
      } else if (instruction.has_wait() &&
                 open.erase({call.micro_batch(), instruction.wait().transfer()}) == 0) {
        return invalidInput("waits for transfer ", instruction.wait().transfer(),
                            ", which is not under way", inCall());
      }
    }
  }
  if (open.empty()) return queue;
  return invalidInput("never waits for ",
                      describe(program, open.begin()->second, rankClass.ranks(0)));
}

// A replay takes every rank through its queue, where the other checks take only each class.
absl::Status checkReplayEnds(const program::Program& program, std::span<const Queue> classQueues) {
  constexpr int64_t kChecksPerTransfer = 16;
  int64_t checks = 0;
  for (int index = 0; const Queue& queue : classQueues) {
    const int64_t ranks = program.rank_classes(index++).ranks_size();
    for (const Started& transfer : queue) {
      checks += ranks * (kChecksPerTransfer + (transfer.start().counts_size() / 8));
    }
  }
  return checkCount("checks to pass, since its classes of ranks cannot move in lockstep", checks,
                    kMostValidationChecks);
}

class Replay {
 public:
  Replay(const program::Program& program, std::vector<std::span<const Started>> queues)
      : program_(program), queues_(std::move(queues)), groupsBySet_(program.group_sets_size()) {}

  absl::Status run() {
    std::vector<int> moved(queues_.size());
    std::iota(moved.begin(), moved.end(), 0);
    while (!moved.empty()) {
      const int rank = moved.back();
      moved.pop_back();
      if (queues_[rank].empty()) continue;
      auto& [members, arrivals] = groupOf(head(rank), rank);
      if (++arrivals < members.size()) continue;
      if (!std::ranges::all_of(members, [&](int peer) { return agree(head(rank), head(peer)); })) {
        continue;
      }
      arrivals = 0;
      for (int member : members) queues_[member] = queues_[member].subspan(1);
      moved.insert(moved.end(), members.begin(), members.end());
    }
    const auto stuck = std::ranges::find_if(queues_, [](auto queue) { return !queue.empty(); });
    return stuck == queues_.end() ? absl::OkStatus() : explain(stuck - queues_.begin());
  }

 private:
  // A list of members, and how many of them have a transfer of that group at the head.
  using Arrivals = std::map<std::vector<int>, size_t>;
  using Group = Arrivals::value_type;

  const Started& head(int rank) const { return queues_[rank].front(); }

  Group& groupOf(const Started& transfer, int rank) {
    std::unordered_map<int, Group*>& byRank = groupsBySet_[transfer.start().group_set()];
    if (byRank.empty()) {
      for (const auto& group : program_.group_sets(transfer.start().group_set()).groups()) {
        const std::vector<int> members(group.ranks().begin(), group.ranks().end());
        Group* shared = &*arrivals_.try_emplace(members).first;
        for (int member : members) byRank[member] = shared;
      }
    }
    return *byRank[rank];
  }

  // Whether `transfer` of `peer` is what the head of `rank` waits for.
  bool answers(const Started& transfer, int peer, int rank) {
    return &groupOf(transfer, peer) == &groupOf(head(rank), rank) && agree(transfer, head(rank));
  }

  // Follows each stuck rank to a peer that holds it up, as far as a cycle or a missing transfer.
  absl::Status explain(int rank) {
    std::vector<std::string> lines;
    std::vector<int> lineOf(queues_.size(), -1);
    while (lineOf[rank] < 0) {
      lineOf[rank] = static_cast<int>(lines.size());
      const int peer = *std::ranges::find_if(groupOf(head(rank), rank).first, [&](int member) {
        return queues_[member].empty() || !answers(head(member), member, rank);
      });
      const auto answer = std::ranges::find_if(
          queues_[peer], [&](const Started& transfer) { return answers(transfer, peer, rank); });
      if (answer == queues_[peer].end()) return explainMissing(rank, peer);
      lines.push_back(absl::StrCat("  rank ", rank, " waits in ",
                                   describe(program_, head(rank), rank), "\n    for rank ", peer,
                                   " to reach ", describe(program_, *answer, peer), "\n"));
      rank = peer;
    }
    return invalidInput("ranks wait for each other in a cycle:\n",
                        absl::StrJoin(lines.begin() + lineOf[rank], lines.end(), ""),
                        "so the step would never end");
  }

  absl::Status explainMissing(int rank, int peer) {
    const std::string own = describe(program_, head(rank), rank);
    if (queues_[peer].empty()) {
      return invalidInput("rank ", rank, " would wait for ever in ", own, ", since rank ", peer,
                          " has no more transfers");
    }
    const std::string other = describe(program_, head(peer), peer);
    if (&groupOf(head(peer), peer) != &groupOf(head(rank), rank)) {
      return invalidInput("rank ", rank, " would wait for ever in ", own, ", since rank ", peer,
                          " is in ", other, " and has no transfer that matches");
    }
    const std::string ownData = describeData(head(rank).start());
    const std::string otherData = describeData(head(peer).start());
    return invalidInput(
        own, " of rank ", rank, " meets ", other, " of rank ", peer,
        moveTheSame(head(rank).start(), head(peer).start())
            ? ", which is of another micro-batch"
            : ", which differs in kind, type, reduction or counts, or in its pieces",
        ownData == otherData ? "" : absl::StrCat(": ", ownData, " against ", otherData));
  }

  const program::Program& program_;
  std::vector<std::span<const Started>> queues_;  // What is left, by rank.
  Arrivals arrivals_;
  std::vector<std::unordered_map<int, Group*>> groupsBySet_;  // Filled on first use.
};

}  // namespace

absl::Status checkCommunication(const program::Program& program, bool train) {
  std::vector<Queue> classQueues;
  classQueues.reserve(program.rank_classes_size());
  std::vector<std::span<const Started>> queues(program.world_size());
  for (const program::RankClass& rankClass : program.rank_classes()) {
    auto queue = queueOf(program, rankClass, train ? rankClass.train() : rankClass.eval());
    MW_RETURN_IF_ERROR(withPrefix(queue.status(), absl::StrCat("rank ", rankClass.ranks(0), " ")));
    classQueues.push_back(*std::move(queue));
    for (int rank : rankClass.ranks()) queues[rank] = classQueues.back();
  }
  if (finishesInLockstep(program, {classQueues.begin(), classQueues.end()})) {
    return absl::OkStatus();
  }
  MW_RETURN_IF_ERROR(checkReplayEnds(program, classQueues));
  return Replay(program, std::move(queues)).run();
}

}  // namespace meshwright::validation
