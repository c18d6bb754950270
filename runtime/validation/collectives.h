// Checks a collective by itself: its kind, its groups, and that its buffers are long enough.
#pragma once

#include <map>
#include <set>
#include <utility>

#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "runtime/program/program.pb.h"

namespace meshwright::validation {

// How far into its source and its destination a rank reaches, in elements.
using Reach = std::pair<absl::int128, absl::int128>;

// Where the ranks of a class stand in a set of groups.
struct Membership {
  std::set<int> places;
  Reach ofPieces;
};

class CollectiveChecker {
 public:
  CollectiveChecker(const program::Program& program, const program::RankClass& rankClass)
      : program_(program), rankClass_(rankClass) {}

  absl::Status check(const program::Start& start);

 private:
  const program::Program& program_;
  const program::RankClass& rankClass_;
  std::map<int, Membership> memberships_;  // By group set.
};

}  // namespace meshwright::validation
