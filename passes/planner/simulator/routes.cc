#include "passes/planner/simulator/routes.h"

#include <algorithm>
#include <set>

#include "runtime/program/data_type.h"

namespace meshwright::planner {

using program::Start;

const program::Schedule& stepOf(const program::RankClass& ranks) {
  return ranks.has_train() ? ranks.train() : ranks.eval();
}

Routes::Routes(const program::Program& program, const CostModel& costs)
    : program_(program),
      costs_(costs),
      classOfRank_(program.world_size()),
      routes_(program.rank_classes_size()) {
  std::map<std::vector<int>, int> identities;
  for (const program::GroupSet& set : program.group_sets()) {
    std::vector<Membership>& byRank = memberships_.emplace_back(program.world_size());
    for (int position = 0; position < set.groups_size(); ++position) {
      const auto& ranks = set.groups(position).ranks();
      const int identity =
          identities.try_emplace({ranks.begin(), ranks.end()}, identities.size()).first->second;
      for (const int rank : ranks) byRank[rank] = {position, identity};
    }
  }
  for (int index = 0; const program::RankClass& ranks : program.rank_classes()) {
    for (const int rank : ranks.ranks()) classOfRank_[rank] = index;
    for (const program::Task& task : ranks.tasks()) {
      for (const program::Instruction& instruction : task.instructions()) {
        if (instruction.has_start()) routes_[index].try_emplace(instruction.start().group_set());
      }
    }
    ++index;
  }
  for (int index = 0; index < program.rank_classes_size(); ++index) {
    for (const auto& [groupSet, route] : routes_[index]) connect(index, groupSet);
  }
}

int Routes::channelOf(int rank, int identity) {
  const int rankClass = classOfRank_[rank];
  std::vector<int> sets;
  for (const auto& [groupSet, route] : routes_[rankClass]) {
    if (memberships_[groupSet][rank].identity == identity) sets.push_back(groupSet);
  }
  const auto [entry, isNew] = channels_.try_emplace({rankClass, sets}, channels_.size());
  for (const int groupSet : sets) {
    if (isNew) routes_[rankClass].at(groupSet).feeds.push_back(entry->second);
  }
  return entry->second;
}

std::vector<const program::GroupSet::Group*> Routes::groupsOf(int rankClass, int groupSet) const {
  const program::GroupSet& set = program_.group_sets(groupSet);
  std::vector<bool> isListed(set.groups_size());
  std::vector<const program::GroupSet::Group*> groups;
  for (const int rank : program_.rank_classes(rankClass).ranks()) {
    const int position = memberships_[groupSet][rank].position;
    if (position < 0 || isListed[position]) continue;
    isListed[position] = true;
    groups.push_back(&set.groups(position));
  }
  return groups;
}

void Routes::connect(int rankClass, int groupSet) {
  const std::vector<Membership>& byRank = memberships_[groupSet];
  const int first = program_.rank_classes(rankClass).ranks(0);
  Route& route = routes_[rankClass].at(groupSet);
  route.channel = channelOf(first, byRank[first].identity);
  std::set<int> met{rankClass};
  for (const program::GroupSet::Group* group : groupsOf(rankClass, groupSet)) {
    const auto isOwn = [&](int rank) { return classOfRank_[rank] == rankClass; };
    const int own = *std::ranges::find_if(group->ranks(), isOwn);
    const int identity = byRank[own].identity;
    route.hasEquals |= std::ranges::count_if(group->ranks(), isOwn) > 1;
    for (const int peer : group->ranks()) {
      if (met.contains(classOfRank_[peer])) continue;
      // This group's transfers must be counted as those of the first rank's are.
      if (channelOf(own, identity) != route.channel) break;
      met.insert(classOfRank_[peer]);
      route.peers.push_back(channelOf(peer, identity));
    }
  }
}

double Routes::secondsOfPieces(int rankClass, const program::GroupSet::Group& group,
                               double width) const {
  // By member: what it sends and what it receives, each within its node and beyond it.
  std::vector<std::array<double, 4>> loads(group.ranks_size());
  for (const program::Piece& piece : group.pieces()) {
    const int leaves =
        costs_.spreadOf({{group.ranks(piece.sender()), group.ranks(piece.receiver())}}).nodes - 1;
    const double bytes = static_cast<double>(piece.count()) * width;
    // Between cores the receiver does the copying, which even its own piece needs.
    const bool isCopied = !costs_.overlapsTransfers() && leaves == 0;
    if (isCopied || piece.sender() != piece.receiver()) loads[piece.receiver()][leaves] += bytes;
    if (!isCopied && piece.sender() != piece.receiver()) loads[piece.sender()][2 + leaves] += bytes;
  }
  std::array<double, 2> most{};
  for (int member = 0; member < group.ranks_size(); ++member) {
    if (!costs_.overlapsTransfers() && classOfRank_[group.ranks(member)] != rankClass) continue;
    for (const int leaves : {0, 1}) {
      most[leaves] = std::max({most[leaves], loads[member][leaves], loads[member][2 + leaves]});
    }
  }
  return std::max(most[0] > 0 ? costs_.collective(Start::SEND_RECV, most[0], {2, 1}) : 0,
                  most[1] > 0 ? costs_.collective(Start::SEND_RECV, most[1], {2, 2}) : 0);
}

double Routes::seconds(int rankClass, const Start& start) const {
  const auto width = static_cast<double>(byteWidth(start.type()));
  double longest = 0;
  if (start.kind() == Start::SEND_RECV) {
    for (const program::GroupSet::Group* group : groupsOf(rankClass, start.group_set())) {
      longest = std::max(longest, secondsOfPieces(rankClass, *group, width));
    }
    return longest;
  }
  const auto [spreads, isNew] = spreads_.try_emplace({rankClass, start.group_set()});
  if (isNew) {
    std::set<std::pair<int, int>> seen;
    for (const program::GroupSet::Group* group : groupsOf(rankClass, start.group_set())) {
      const Spread spread = costs_.spreadOf(group->ranks());
      if (seen.emplace(spread.members, spread.nodes).second) spreads->second.push_back(spread);
    }
  }
  // The largest piece sets the pace of a ring.
  const auto largest =
      static_cast<double>(start.counts().empty() ? 0 : std::ranges::max(start.counts()));
  for (const Spread spread : spreads->second) {
    const double bytes = largest * width * (start.kind() == Start::ALL_REDUCE ? 1 : spread.members);
    longest = std::max(longest, costs_.collective(start.kind(), bytes, spread));
  }
  return longest;
}

}  // namespace meshwright::planner
