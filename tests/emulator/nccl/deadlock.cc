#include "tests/emulator/nccl/deadlock.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <set>

#include "tests/emulator/core/call.h"
#include "tests/emulator/nccl/room.h"

namespace meshwright::emulator {
namespace {

using Key = SharedMemory::Key;
using Sighting = DeadlockWatch::Sighting;

// Most waits are over long before, and need not be posted.
constexpr auto kPostingDelay = std::chrono::milliseconds(100);

struct Board {
  std::atomic<uint64_t> posting;  // Odd while the fields after `tries` hold.
  std::atomic<uint64_t> tries;
  uint64_t awaitedCount;
  Key awaited[kMostRanks];
  char description[512];
};

struct Boards {
  std::map<Ordinal, Key> own;
  std::map<Key, std::unique_ptr<SharedMemory>> opened;
};

// Null if its process has ended.
Board* findBoard(const Key& key) {
  std::unique_ptr<SharedMemory>& memory = immortal<Boards>().opened[key];
  if (!memory) memory = SharedMemory::open(key);
  return memory ? reinterpret_cast<Board*>(memory->data()) : nullptr;
}

// Extends `path` until it leads back to its start, if it can.
bool findCircle(const Key& key, std::vector<Sighting>& path, std::set<Key>& visited) {
  if (!path.empty() && key == path.front().board) return true;
  const Board* board = findBoard(key);
  if (!board || !visited.insert(key).second) return false;
  const uint64_t posting = board->posting;
  if (posting % 2 == 0) return false;
  path.push_back({key, posting, 0});
  for (uint64_t i = 0; i < board->awaitedCount; ++i) {
    if (findCircle(Key(board->awaited[i]), path, visited)) return true;
  }
  path.pop_back();
  return false;
}

bool stillStands(const Sighting& seen) { return findBoard(seen.board)->posting == seen.posting; }

// A posting may be out of date until its device has made one whole try since it was seen.
bool isConfirmed(const Sighting& seen) { return findBoard(seen.board)->tries >= seen.tries + 2; }

}  // namespace

Key boardOf(Ordinal device) {
  Boards& boards = immortal<Boards>();
  if (!boards.own.contains(device)) {
    std::unique_ptr<SharedMemory> memory = SharedMemory::create(sizeof(Board));
    const Key key = boards.own[device] = memory->key();
    boards.opened[key] = std::move(memory);
  }
  return boards.own.at(device);
}

void DeadlockWatch::moved() {
  lastMove_ = std::chrono::steady_clock::now();
  if (isPosted_) ++findBoard(boardOf(device_))->posting;
  isPosted_ = false;
  circle_.clear();
}

void DeadlockWatch::stayed(const std::string& description, const std::vector<Key>& awaited) {
  if (std::chrono::steady_clock::now() - lastMove_ < kPostingDelay) return;
  Board& own = *findBoard(boardOf(device_));
  if (!isPosted_) {
    own.awaitedCount = std::min<uint64_t>(awaited.size(), kMostRanks);
    std::copy_n(awaited.begin(), own.awaitedCount, own.awaited);
    own.description[description.copy(own.description, sizeof(own.description) - 1)] = '\0';
    ++own.posting;
    isPosted_ = true;
  }
  ++own.tries;

  const bool confirmed = std::ranges::all_of(circle_, isConfirmed);
  if (circle_.empty() || !std::ranges::all_of(circle_, stillStands)) {
    circle_.clear();
    std::set<Key> visited;
    findCircle(boardOf(device_), circle_, visited);
    for (Sighting& seen : circle_) seen.tries = findBoard(seen.board)->tries;
  } else if (confirmed) {
    std::string text;
    for (const Sighting& seen : circle_) {
      absl::StrAppend(&text, "\n  ", findBoard(seen.board)->description);
    }
    violation("deadlock: NCCL operations are unmatched, or in different orders:", text);
  }
}

}  // namespace meshwright::emulator
