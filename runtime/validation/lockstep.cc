#include "runtime/validation/lockstep.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

namespace meshwright::validation {
namespace {

// Classes that some group links, directly or through others, are a team.
class Teams {
 public:
  explicit Teams(const program::Program& program)
      : program_(program), classOf_(program.world_size()), bySet_(program.group_sets_size()) {
    for (int index = 0; index < program.rank_classes_size(); ++index) {
      for (const int rank : program.rank_classes(index).ranks()) classOf_[rank] = index;
    }
  }

  struct Team {
    std::vector<int> classes;
    size_t arrivals = 0;
  };

  Team& of(int groupSet, int rankClass) {
    Linked& linked = bySet_[groupSet];
    if (linked.leaders.empty()) link(program_.group_sets(groupSet), linked);
    return linked.teams[linked.leaderOf(rankClass)];
  }

 private:
  struct Linked {
    std::unordered_map<int, int> leaders;  // A forest over the classes.
    std::unordered_map<int, Team> teams;   // By its roots.

    int leaderOf(int rankClass) {
      leaders.try_emplace(rankClass, rankClass);
      while (leaders[rankClass] != rankClass) {
        rankClass = leaders[rankClass] = leaders[leaders[rankClass]];
      }
      return rankClass;
    }
  };

  void link(const program::GroupSet& set, Linked& linked) const {
    for (const program::GroupSet::Group& group : set.groups()) {
      const int leader = linked.leaderOf(classOf_[group.ranks(0)]);
      for (const int rank : group.ranks()) linked.leaders[linked.leaderOf(classOf_[rank])] = leader;
    }
    for (const auto& [rankClass, parent] : linked.leaders) {
      linked.teams[linked.leaderOf(rankClass)].classes.push_back(rankClass);
    }
  }

  const program::Program& program_;
  std::vector<int> classOf_;   // By rank.
  std::vector<Linked> bySet_;  // Filled on first use.
};

}  // namespace

bool moveTheSame(const program::Start& a, const program::Start& b) {
  return a.kind() == b.kind() && a.type() == b.type() && a.reduction() == b.reduction() &&
         std::ranges::equal(a.counts(), b.counts()) &&
         (a.kind() != program::Start::SEND_RECV || a.group_set() == b.group_set());
}

// Transfers of two micro-batches that traded places would finish, with each other's data.
bool agree(const Started& a, const Started& b) {
  return a.microBatch == b.microBatch && moveTheSame(a.start(), b.start());
}

bool finishesInLockstep(const program::Program& program,
                        std::vector<std::span<const Started>> queues) {
  Teams teams(program);
  std::vector<int> moved(queues.size());
  std::iota(moved.begin(), moved.end(), 0);
  while (!moved.empty()) {
    const int rankClass = moved.back();
    moved.pop_back();
    if (queues[rankClass].empty()) continue;
    const Started& head = queues[rankClass].front();
    auto& [classes, arrivals] = teams.of(head.start().group_set(), rankClass);
    if (++arrivals < classes.size()) continue;
    arrivals = 0;
    for (const int member : classes) {
      if (!agree(head, queues[member].front())) return false;
      queues[member] = queues[member].subspan(1);
      moved.push_back(member);
    }
  }
  return std::ranges::all_of(queues, [](auto queue) { return queue.empty(); });
}

}  // namespace meshwright::validation
