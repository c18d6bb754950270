// As among threads, starting a transfer only says that the member's buffers are ready, and whoever
// waits does the work: first its own chunks, and then those of the members that are behind.
#include "runtime/comm/shared_communicator.h"

#include <algorithm>
#include <map>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/comm/remote_work.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

using namespace std::chrono_literals;

// What the transfers of one rank share.
struct Shared {
  ProcessGroup& processes;
  const PeerMemory& memory;
  bool spin;
  SharedLedger ledger{{memory.region(), PeerMemory::kRegionBytes}};
  std::vector<std::byte> scratch;
};

class SharedTransfer final : public Transfer {
 public:
  SharedTransfer(Shared& shared, SharedLedger::Group& group, SharedLedger::Meeting& meeting,
                 const Collective& collective, int member)
      : shared_(shared),
        group_(group),
        meeting_(meeting),
        work_(collective, member, meeting.seats(), shared.memory, shared.scratch),
        ranks_(collective.members),
        member_(member),
        description_(collective.description) {
    meeting.seats()[member].source = collective.source;
    meeting.seats()[member].destination = collective.destination;
  }

  ~SharedTransfer() override {
    if (!isUnderWay_) return;
    shared_.processes.abort(absl::CancelledError(absl::StrCat(description_, " was abandoned")));
    shared_.ledger.forbidAccess();
  }

  absl::Status start() override {
    isUnderWay_ = true;
    meeting_.seats()[member_].roundsStarted = ++round_;
    if (++meeting_.arrivals == round_ * ranks_.size()) group_.notify();
    return absl::OkStatus();
  }

  absl::Status wait() override {
    MW_RETURN_IF_ERROR(shared_.processes.poll());
    MW_RETURN_IF_ERROR(await([&] { return meeting_.arrivals >= round_ * ranks_.size(); }));
    for (size_t turn = 0; turn < ranks_.size(); ++turn) {
      if (!takeChunksOf(static_cast<int>((member_ + turn) % ranks_.size()))) return lostPeer();
    }
    MW_RETURN_IF_ERROR(await([&] { return meeting_.chunksDone >= round_ * work_.chunkCount(); }));
    isUnderWay_ = false;
    return absl::OkStatus();
  }

 private:
  bool takeChunksOf(int owner) {
    std::atomic<uint64_t>& taken = meeting_.seats()[owner].chunksTaken;
    const uint64_t count = work_.chunkCountOf(owner);
    for (uint64_t next = taken; next < round_ * count;) {
      if (!taken.compare_exchange_weak(next, next + 1)) continue;
      if (!shared_.ledger.beginAccess()) return false;
      const bool isDone = work_.doChunk(owner, next % count);
      shared_.ledger.endAccess();
      if (!isDone) return false;
      shared_.processes.activity().advance();
      if (++meeting_.chunksDone == round_ * work_.chunkCount()) group_.notify();
      next = taken;
    }
    return true;
  }

  absl::Status await(absl::FunctionRef<bool()> ready) {
    // How soon a sleeper hears of a failure.
    constexpr Clock::duration kNap = 10ms;
    if (ready() || (shared_.spin && spinUntil(ready))) return absl::OkStatus();
    const auto listLate = [&](Sighting& seen) {
      if (!ready()) seen.awaited = lateRanks();
    };
    const Activity::Scope waiting(shared_.processes.activity(), description_, listLate);
    while (!ready()) {
      MW_RETURN_IF_ERROR(shared_.processes.poll());
      group_.sleepUnless(ready, kNap);
    }
    return absl::OkStatus();
  }

  std::vector<int> lateRanks() const {
    std::vector<int> late;
    for (size_t member = 0; member < ranks_.size(); ++member) {
      if (meeting_.seats()[member].roundsStarted < round_) late.push_back(ranks_[member]);
    }
    // Then one of the others has stalled within a chunk.
    if (late.empty()) {
      late = ranks_;
      late.erase(late.begin() + member_);
    }
    return late;
  }

  // A peer that has failed, and not died, has said why.
  absl::Status lostPeer() {
    for (const auto end = Clock::now() + 1s; Clock::now() < end; std::this_thread::sleep_for(1ms)) {
      MW_RETURN_IF_ERROR(shared_.processes.poll());
    }
    shared_.processes.abort(absl::UnavailableError(
        absl::StrCat("rank ", ranks_[member_], " lost one of ", formatRanks(ranks_), " in ",
                     description_, "; see why that process ended")));
    return shared_.processes.poll();
  }

  Shared& shared_;
  SharedLedger::Group& group_;
  SharedLedger::Meeting& meeting_;
  RemoteWork work_;
  const std::vector<int> ranks_;
  const int member_;
  const std::string description_;
  uint64_t round_ = 0;
  bool isUnderWay_ = false;
};

// Members that disagreed on this would write outside each other's buffers.
uint64_t signatureOf(const Collective& collective) {
  std::string text = absl::StrCat(collective.kind, " ", collective.type, " ", collective.reduction,
                                  " ", absl::StrJoin(collective.counts, ","));
  for (const program::Piece& piece : collective.pieces) text += piece.SerializeAsString();
  return std::hash<std::string>()(text);
}

class SharedCommunicator final : public Communicator {
 public:
  SharedCommunicator(ProcessGroup& processes, const PeerMemory& memory, bool spin)
      : shared_{processes, memory, spin} {}

  absl::StatusOr<std::unique_ptr<Transfer>> prepare(const Collective& collective) override {
    const int rank = shared_.processes.index();
    const std::vector<int>& members = collective.members;
    MW_ASSIGN_OR_RETURN(const int member, memberOf(collective, rank));
    auto& [group, link] = groups_[members];
    if (group == nullptr) {
      group = shared_.ledger.groupOf(members);
      link = group == nullptr ? nullptr : &group->firstMeeting;
    }
    const uint64_t signature = signatureOf(collective);
    SharedLedger::Meeting* meeting =
        link == nullptr ? nullptr : shared_.ledger.meetingAt(*link, members.size(), signature);
    if (meeting == nullptr) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the ranks' shared memory has no room for ", collective.description,
                       "; use fewer micro-batches, or set MESHWRIGHT_SHARED_MEMORY=0"));
    }
    if (meeting->signature != signature) {
      return invalidInput(collective.description, " on rank ", rank, " does not match what ",
                          "another rank does there; give all the same program");
    }
    link = &meeting->next;
    return std::make_unique<SharedTransfer>(shared_, *group, *meeting, collective, member);
  }

  absl::Status poll() override { return shared_.processes.poll(); }

 private:
  Shared shared_;
  // By members: the group, and the link to its next meeting.
  std::map<std::vector<int>, std::pair<SharedLedger::Group*, SharedLedger::Link*>> groups_;
};

}  // namespace

std::unique_ptr<Communicator> createSharedCommunicator(ProcessGroup& processes,
                                                       const PeerMemory& memory, bool spin) {
  return std::make_unique<SharedCommunicator>(processes, memory, spin);
}

}  // namespace meshwright
