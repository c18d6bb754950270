#include "runtime/comm/stalls.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_join.h"

namespace meshwright {
namespace {

constexpr std::string_view kIfOnlySlow = "; if it is only slow, raise the timeout";

bool waitsFor(const Sighting& waiter, int rank) {
  return std::ranges::any_of(waiter.awaited,
                             [&](int other) { return other == rank || other == kEveryRank; });
}

// By rank, with a last entry that stands for kEveryRank.
using WaitGraph = std::vector<std::vector<int>>;

std::vector<bool> reachedFrom(const WaitGraph& graph, int start) {
  std::vector<bool> reached(graph.size());
  reached[start] = true;
  for (std::vector open = {start}; !open.empty();) {
    const int rank = open.back();
    open.pop_back();
    for (const int next : graph[rank]) {
      if (!reached[next]) open.push_back(next);
      reached[next] = true;
    }
  }
  return reached;
}

// Ranks that wait for each other and for nobody else, and so hold up `start`.
std::vector<int> knotBehind(std::span<const Sighting> ranks, int start) {
  const int size = static_cast<int>(ranks.size());
  WaitGraph forward(size + 1);
  WaitGraph backward(size + 1);
  const auto connect = [&](int from, int to) {
    forward[from].push_back(to);
    backward[to].push_back(from);
  };
  for (int rank = 0; rank < size; ++rank) {
    connect(size, rank);
    for (const int other : ranks[rank].awaited) connect(rank, other == kEveryRank ? size : other);
  }
  while (true) {
    const std::vector<bool> ahead = reachedFrom(forward, start);
    const std::vector<bool> behind = reachedFrom(backward, start);
    std::vector<int> knot;
    const int before = start;
    for (int rank = 0; rank < size; ++rank) {
      if (ahead[rank]) knot.push_back(rank);
      if (ahead[rank] && !behind[rank]) start = rank;
    }
    if (start == before) return knot;
  }
}

absl::Status findKnot(std::span<const Sighting> ranks, Clock::duration timeout) {
  const auto waiter =
      std::ranges::find_if(ranks, [](const Sighting& seen) { return !seen.awaited.empty(); });
  const auto isOverdue = [&](const Sighting& seen) {
    return seen.quiet >= std::max(timeout, seen.patience);
  };
  if (waiter == ranks.end() || !std::ranges::all_of(ranks, isOverdue)) return absl::OkStatus();
  const std::vector<int> knot = knotBehind(ranks, static_cast<int>(waiter - ranks.begin()));
  constexpr size_t kMostPlaces = 8;
  std::map<std::string, std::vector<int>> byPlace;
  for (const int rank : knot) {
    const std::string place = ranks[rank].place();
    if (byPlace.size() < kMostPlaces || byPlace.contains(place)) byPlace[place].push_back(rank);
  }
  const auto describe = [](std::string* text, const auto& entry) {
    absl::StrAppend(text, formatRanks(entry.second), " in ", entry.first);
  };
  return absl::DeadlineExceededError(absl::StrCat(
      formatRanks(knot), " waited ", formatSeconds(std::max(timeout, ranks[knot[0]].patience)),
      " for each other: ", absl::StrJoin(byPlace, " and ", describe),
      "; check the connection between them, or if it is only slow, raise the timeout"));
}

std::string lastSeen(std::span<const Sighting> ranks, int culprit) {
  std::string text;
  if (ranks[culprit].progress > 0) text = "; it was last seen in " + ranks[culprit].place();
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    if (rank == culprit || !waitsFor(ranks[rank], culprit)) continue;
    return absl::StrCat(text, "; rank ", rank, " waited for it in ", ranks[rank].place());
  }
  return text;
}

}  // namespace

std::string formatRanks(std::span<const int> ranks) {
  constexpr size_t kMostShown = 16;
  const auto shown = ranks.first(std::min(ranks.size(), kMostShown));
  std::string text =
      absl::StrCat(ranks.size() > 1 ? "ranks " : "rank ", absl::StrJoin(shown, ", "));
  if (ranks.size() > kMostShown) {
    absl::StrAppend(&text, " and ", ranks.size() - kMostShown, " more");
  }
  return text;
}

std::string formatSeconds(Clock::duration time) {
  return absl::StrCat(std::chrono::duration<double>(time).count(), " s");
}

absl::Status findStall(std::span<const Sighting> ranks, Clock::duration timeout) {
  std::vector<int> stuck;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    if (ranks[rank].awaited.empty() && ranks[rank].quiet >= timeout) stuck.push_back(rank);
  }
  const auto stalled = [&](int rank, const auto&... evidence) {
    return absl::DeadlineExceededError(absl::StrCat("rank ", rank, " has stalled in ",
                                                    ranks[rank].place(), evidence..., kIfOnlySlow));
  };
  for (int waiter = 0; waiter < std::ssize(ranks); ++waiter) {
    const Sighting& seen = ranks[waiter];
    if (seen.quiet < timeout) continue;
    for (const int awaited : seen.awaited) {
      const auto culprit =
          awaited == kEveryRank ? stuck.begin() : std::ranges::lower_bound(stuck, awaited);
      if (culprit == stuck.end() || (awaited != kEveryRank && *culprit != awaited)) continue;
      return stalled(*culprit, "; rank ", waiter, " waited ", formatSeconds(timeout), " for it in ",
                     seen.place());
    }
  }
  const Clock::duration forFiles = std::max(timeout, kLeastSilence);
  for (const int rank : stuck) {
    if (ranks[rank].usesFile && ranks[rank].quiet >= forFiles) {
      return stalled(rank, "; the file system has not answered for ", formatSeconds(forFiles));
    }
  }
  return findKnot(ranks, timeout);
}

absl::Status silenceError(std::span<const Sighting> ranks, int culprit, Clock::duration silence) {
  return absl::DeadlineExceededError(absl::StrCat(
      "rank ", culprit, " has not answered for ", formatSeconds(silence), lastSeen(ranks, culprit),
      "; see whether its process is stopped or its machine is down, or raise the timeout"));
}

absl::Status exitError(std::span<const int> late, Clock::duration timeout) {
  return absl::DeadlineExceededError(
      absl::StrCat(formatRanks(late), late.size() > 1 ? " have" : " has",
                   " stalled in exiting, for ", formatSeconds(timeout), kIfOnlySlow));
}

absl::Status deathError(std::span<const Sighting> ranks, int culprit) {
  return absl::UnavailableError(
      absl::StrCat("rank ", culprit, " has died, or the connection to it broke",
                   lastSeen(ranks, culprit), "; see that rank's messages"));
}

}  // namespace meshwright
