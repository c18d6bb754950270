// Whom a transfer waits for and how long it takes, for a class of ranks as a whole.
#pragma once

#include <map>
#include <vector>

#include "passes/planner/cluster/cost_model.h"

namespace meshwright::planner {

/// The schedule of a step: `train`, if there is one.
const program::Schedule& stepOf(const program::RankClass& ranks);

/// A *channel* is the transfers of one class within one group. The n-th of a channel meets the
/// n-th of the channels that the group's other classes have for it.
class Routes {
 public:
  struct Route {
    int channel = 0;
    bool hasEquals = false;  // A group holds several ranks of the class.
    std::vector<int> peers;  // Channels.
    std::vector<int> feeds;  // Every channel that such a transfer belongs to.
  };

  Routes(const program::Program& program, const CostModel& costs);

  int channelCount() const { return static_cast<int>(channels_.size()); }
  const Route& of(int rankClass, int groupSet) const { return routes_[rankClass].at(groupSet); }
  /// Once all members are there, for the rank of the class that takes the longest.
  double seconds(int rankClass, const program::Start& start) const;

 private:
  /// A rank's group within a set.
  struct Membership {
    int position = -1;
    int identity = -1;  // Equal for equal lists of ranks, in whichever set.
  };

  void connect(int rankClass, int groupSet);
  int channelOf(int rank, int identity);
  std::vector<const program::GroupSet::Group*> groupsOf(int rankClass, int groupSet) const;
  double secondsOfPieces(int rankClass, const program::GroupSet::Group& group, double width) const;

  const program::Program& program_;
  const CostModel& costs_;
  std::vector<int> classOfRank_;
  std::vector<std::vector<Membership>> memberships_;                    // By group set and rank.
  std::vector<std::map<int, Route>> routes_;                            // By class and group set.
  std::map<std::pair<int, std::vector<int>>, int> channels_;            // By class and group sets.
  mutable std::map<std::pair<int, int>, std::vector<Spread>> spreads_;  // By class and group set.
};

}  // namespace meshwright::planner
