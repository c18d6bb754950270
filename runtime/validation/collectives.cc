#include "runtime/validation/collectives.h"

#include <algorithm>
#include <numeric>

#include "runtime/support/status_macros.h"
#include "runtime/validation/checks.h"

namespace meshwright::validation {
namespace {

using program::Start;

// By rank.
std::map<int, Reach> reachOfPieces(const program::GroupSet& groups) {
  std::map<int, Reach> reach;
  for (const program::GroupSet::Group& group : groups.groups()) {
    for (const program::Piece& piece : group.pieces()) {
      const absl::int128 count = piece.count();
      absl::int128& read = reach[group.ranks(piece.sender())].first;
      read = std::max(read, piece.source_offset() + count);
      absl::int128& written = reach[group.ranks(piece.receiver())].second;
      written = std::max(written, piece.destination_offset() + count);
    }
  }
  return reach;
}

Reach furthest(const Reach& a, const Reach& b) {
  return {std::max(a.first, b.first), std::max(a.second, b.second)};
}

absl::StatusOr<Membership> membershipOf(const program::GroupSet& groups,
                                        const program::RankClass& rankClass) {
  std::map<int, int> places;
  for (const program::GroupSet::Group& group : groups.groups()) {
    for (int place = 0; place < group.ranks_size(); ++place) places[group.ranks(place)] = place;
  }
  std::map<int, Reach> pieces = reachOfPieces(groups);
  Membership membership;
  for (int rank : rankClass.ranks()) {
    if (!places.contains(rank)) return invalidInput("rank ", rank, " is in none of its groups");
    membership.places.insert(places[rank]);
    membership.ofPieces = furthest(membership.ofPieces, pieces[rank]);
  }
  return membership;
}

// The furthest of the members at `places`.
Reach reachOfCounts(const Start& start, int members, const std::set<int>& places) {
  const std::span<const int64_t> counts = start.counts();
  if (start.kind() == Start::ALL_REDUCE) return {counts[0], counts[0]};
  const absl::int128 total = std::accumulate(counts.begin(), counts.end(), absl::int128(0));
  Reach most;
  for (const int64_t member : places) {
    Reach reach;
    if (start.kind() == Start::ALL_GATHER) reach = {counts[member], total};
    if (start.kind() == Start::REDUCE_SCATTER) reach = {total, counts[member]};
    for (int64_t peer = 0; start.kind() == Start::ALL_TO_ALL && peer < members; ++peer) {
      reach.first += counts[member * members + peer];
      reach.second += counts[peer * members + member];
    }
    most = furthest(most, reach);
  }
  return most;
}

absl::Status checkStart(const program::Program& program, const Start& start) {
  if (start.kind() == Start::KIND_UNSPECIFIED || !Start::Kind_IsValid(start.kind()) ||
      !Start::Reduction_IsValid(start.reduction())) {
    return invalidInput("the collective ", start.kind(), " with the reduction ", start.reduction(),
                        " is unknown");
  }
  MW_RETURN_IF_ERROR(checkType(start.type()));
  MW_RETURN_IF_ERROR(checkIndex("group set", start.group_set(), program.group_sets_size()));
  const program::GroupSet& groups = program.group_sets(start.group_set());
  const int members = groups.groups(0).ranks_size();
  int64_t expected = start.kind() == Start::ALL_REDUCE ? 1 : members;
  if (start.kind() == Start::ALL_TO_ALL) expected *= members;
  if (start.kind() == Start::SEND_RECV) expected = 0;
  if ((start.kind() == Start::SEND_RECV) == groups.groups(0).pieces().empty()) {
    return invalidInput("a send/receive needs groups with pieces, and no other collective has any");
  }
  if (start.counts_size() != expected ||
      std::ranges::any_of(start.counts(), [](int64_t count) { return count < 0; })) {
    return invalidInput("its counts are ", formatShape(start.counts()), ", where ", expected,
                        " lengths are needed");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CollectiveChecker::check(const Start& start) {
  MW_RETURN_IF_ERROR(checkStart(program_, start));
  const program::GroupSet& groups = program_.group_sets(start.group_set());
  if (!memberships_.contains(start.group_set())) {
    MW_ASSIGN_OR_RETURN(memberships_[start.group_set()], membershipOf(groups, rankClass_));
  }
  const Membership& own = memberships_[start.group_set()];
  const auto [read, written] =
      start.kind() == Start::SEND_RECV
          ? own.ofPieces
          : reachOfCounts(start, groups.groups(0).ranks_size(), own.places);
  MW_RETURN_IF_ERROR(checkHolds("source", start.source(), read, start.type()));
  return checkHolds("destination", start.destination(), written, start.type());
}

}  // namespace meshwright::validation
