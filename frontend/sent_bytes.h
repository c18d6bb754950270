// How many bytes ranks send.
#pragma once

#include <map>
#include <vector>

#include "runtime/program/program.pb.h"

namespace meshwright {

/// What each member of `group` sends: by a ring, or straight to each peer.
std::vector<int64_t> sentBytes(const program::Start& start, const program::GroupSet::Group& group);

/// How often a step calls each task that it calls.
std::map<int, int64_t> callsByTask(const program::RankClass& ranks);

struct Sender {
  int rank;
  int64_t bytes;
};

/// The first of the class's ranks that send the most in a step.
Sender busiestSender(const program::Program& program, const program::RankClass& ranks);

}  // namespace meshwright
