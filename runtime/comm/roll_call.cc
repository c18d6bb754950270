#include "runtime/comm/roll_call.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "runtime/comm/stalls.h"
#include "runtime/io/file.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

// A Sighting as it travels.
struct Bulletin {
  uint64_t numbering = 0;
  uint64_t progress = 0;
  int64_t step = 0;
  Clock::duration patience{};
  Clock::duration quiet{};
  pid_t process = 0;
  uint16_t usesFile = 0;
  uint16_t awaitedCount = 0;
  std::array<int32_t, 32> awaited{};
  std::array<char, 320> operation{};
};
static_assert(sizeof(Bulletin) <= Link::kMostNewsBytes);

Bulletin bulletinOf(const Sighting& seen, uint64_t numbering) {
  Bulletin bulletin{numbering,  seen.progress, seen.step,    seen.patience,
                    seen.quiet, getpid(),      seen.usesFile};
  const std::vector<int> awaited =
      seen.awaited.size() > bulletin.awaited.size() ? std::vector{kEveryRank} : seen.awaited;
  bulletin.awaitedCount = awaited.size();
  std::ranges::copy(awaited, bulletin.awaited.begin());
  seen.operation.copy(bulletin.operation.data(), bulletin.operation.size());
  return bulletin;
}

Sighting sightingOf(const Bulletin& bulletin, int ranks) {
  const auto& text = bulletin.operation;
  Sighting seen{.operation = {text.begin(), std::ranges::find(text, '\0')},
                .step = bulletin.step,
                .usesFile = bulletin.usesFile != 0,
                .patience = bulletin.patience,
                .progress = bulletin.progress,
                .quiet = bulletin.quiet};
  const size_t count = std::min<size_t>(bulletin.awaitedCount, bulletin.awaited.size());
  for (const int rank : std::span(bulletin.awaited).first(count)) {
    if (rank >= kEveryRank && rank < ranks) seen.awaited.push_back(rank);
  }
  return seen;
}

}  // namespace

uint64_t processNumbering() {
  const std::string boot = readFile("/proc/sys/kernel/random/boot_id").value_or("");
  struct stat space{};
  if (boot.empty() || stat("/proc/self/ns/pid", &space) != 0) return 0;
  return std::hash<std::string>()(absl::StrCat(boot, space.st_ino));
}

// The first process may still be letting others in, and is the one to say who never came.
RollCall::RollCall(int rank, int size, Clock::duration timeout)
    : rank_(rank),
      timeout_(timeout),
      ranks_(size),
      peers_(rank == 0 ? size : 1, {.silence = -kLeastSilence}) {}

absl::Status RollCall::take(Link& link, const Sighting& own, Clock::duration elapsed) {
  ranks_[rank_] = own;
  const Bulletin bulletin = bulletinOf(own, numbering_);
  const std::string_view news = asText(std::as_bytes(std::span(&bulletin, 1)));
  for (Peer& peer : peers_) peer.silence += elapsed;
  MW_RETURN_IF_ERROR(link.hear([&](int peer, std::string_view text) {
    Bulletin heard;
    if (text.size() != sizeof heard || peer < 0 || peer >= std::ssize(peers_)) return;
    std::memcpy(&heard, text.data(), sizeof heard);
    ranks_[peer] = sightingOf(heard, static_cast<int>(ranks_.size()));
    peers_[peer] = {.process =
                        numbering_ != 0 && heard.numbering == numbering_ ? heard.process : 0};
    // Only in answer, or the news for a stopped peer would use up the buffers that all share.
    if (rank_ == 0) link.tell(peer, news);
  }));
  if (rank_ != 0) link.tell(0, news);
  MW_RETURN_IF_ERROR(link.progress());
  for (int peer = 0; peer < std::ssize(peers_); ++peer) {
    if (peer != rank_) MW_RETURN_IF_ERROR(checkPeer(link, peer));
  }
  return rank_ == 0 ? findStall(ranks_, timeout_) : absl::OkStatus();
}

absl::Status RollCall::checkPeer(Link& link, int peer) const {
  const auto [silence, process] = peers_[peer];
  // MPI does not tell of a death, and its launcher soon kills the rest without a word from them.
  if (!link.noticesDeaths() && process > 0 && kill(process, 0) != 0 && errno == ESRCH) {
    // Its last words say more.
    MW_RETURN_IF_ERROR(link.progress());
    link.noteDeath(peer);
    return mourn(peer);
  }
  const Clock::duration limit = std::max(timeout_, kLeastSilence);
  return silence < limit ? absl::OkStatus() : silenceError(ranks_, peer, limit);
}

absl::Status RollCall::mourn(int peer) const { return deathError(ranks_, peer); }

}  // namespace meshwright
