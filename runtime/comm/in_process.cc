// Starting a transfer only says that the member's buffers are ready. Once all members have said so,
// whoever waits takes chunks of the work and does them for everybody. So there is one rendezvous
// per transfer, and a rank that is ahead spends its lead on the work of those behind.
#include "runtime/comm/in_process.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <numeric>
#include <utility>

#include "runtime/comm/collective_work.h"
#include "runtime/comm/stall_watch.h"
#include "runtime/comm/stalls.h"
#include "runtime/support/errors.h"
#include "runtime/support/first_error.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

// What the members of one transfer share. The counters run on from one round to the next.
struct Meeting {
  explicit Meeting(const Collective& collective)
      : collective(collective), work(collective), roundsStarted(collective.members.size()) {}

  const Collective collective;  // As the first member to prepare it gave it.
  CollectiveWork work;
  std::vector<std::atomic<uint64_t>> roundsStarted;  // By member.
  alignas(64) std::atomic<uint64_t> arrivals = 0;
  std::atomic<uint64_t> chunksTaken = 0;
  std::atomic<uint64_t> chunksDone = 0;
};

struct Group {
  Group(size_t members, bool spin) : prepared(members), changes(spin) {}

  std::vector<size_t> prepared;  // How many meetings each member has joined.
  std::deque<Meeting> meetings;
  WaitPoint changes;
};

class InProcessTransport final : public Transport {
 public:
  explicit InProcessTransport(const InProcessOptions& options)
      : options_(options), activities_(options.worldSize) {
    if (!options.timeout || options.worldSize == 1) return;
    const Clock::duration timeout = *options.timeout;
    const auto judge = [this, timeout](std::span<const Sighting> ranks, Clock::duration) {
      if (const absl::Status stall = findStall(ranks, timeout); !stall.ok()) abort(stall);
      return failure_.status();
    };
    failure_.record(watch_.start(activities_, timeout, StallWatch::periodFor(timeout, 1), judge));
  }

  int worldSize() const override { return options_.worldSize; }

  std::vector<int> localRanks() const override {
    std::vector<int> ranks(options_.worldSize);
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  }

  Activity& activityOf(int rank) override { return activities_[rank]; }

  absl::StatusOr<std::unique_ptr<Communicator>> connect(int rank, Device& device) override;

  absl::Status broadcast(int root, std::span<std::byte> bytes) override {
    return failure_.status();
  }

  void abort(const absl::Status& reason) override {
    failure_.record(reason);
    const std::lock_guard lock(mutex_);
    for (auto& [members, group] : groups_) group.changes.notify();
  }

  absl::Status poll() override { return failure_.status(); }

  absl::StatusOr<std::unique_ptr<Transfer>> prepare(int rank, const Collective& collective);
  const FirstError& failure() const { return failure_; }

 private:
  const InProcessOptions options_;
  FirstError failure_;
  std::mutex mutex_;
  std::map<std::vector<int>, Group> groups_;
  std::vector<Activity> activities_;
  StallWatch watch_;
};

class InProcessTransfer final : public Transfer {
 public:
  InProcessTransfer(InProcessTransport& transport, Group& group, Meeting& meeting, int member,
                    std::string description)
      : transport_(transport),
        activity_(transport.activityOf(meeting.collective.members[member])),
        changes_(group.changes),
        meeting_(meeting),
        member_(member),
        members_(group.prepared.size()),
        chunks_(meeting.work.chunkCount()),
        description_(std::move(description)) {}

  absl::Status start() override {
    meeting_.roundsStarted[member_].store(++round_, std::memory_order_relaxed);
    if (++meeting_.arrivals < round_ * members_) return absl::OkStatus();
    // Work that cannot be shared is done before anyone is woken, so that nobody sleeps twice.
    if (chunks_ == 1) takeChunks();
    changes_.notify();
    return absl::OkStatus();
  }

  absl::Status wait() override {
    const FirstError& failure = transport_.failure();
    const auto allStarted = [&] {
      return meeting_.arrivals >= round_ * members_ || failure.isSet();
    };
    await(allStarted, [&](size_t member) { return meeting_.roundsStarted[member] < round_; });
    if (failure.isSet()) return failure.status();
    takeChunks();
    // A chunk that has been taken is always finished.
    await([&] { return meeting_.chunksDone >= round_ * chunks_; },
          [&](size_t member) { return std::cmp_not_equal(member, member_); });
    return absl::OkStatus();
  }

 private:
  void await(absl::FunctionRef<bool()> ready, absl::FunctionRef<bool(size_t member)> mayBeLate) {
    if (ready()) return;
    const auto listLate = [&](Sighting& seen) {
      if (ready()) return;
      for (size_t member = 0; member < members_; ++member) {
        if (mayBeLate(member)) seen.awaited.push_back(meeting_.collective.members[member]);
      }
    };
    const Activity::Scope waiting(activity_, description_, listLate);
    changes_.await(ready);
  }

  void takeChunks() {
    const uint64_t end = round_ * chunks_;
    uint64_t done = 0;
    for (uint64_t next = meeting_.chunksTaken; next < end;) {
      if (!meeting_.chunksTaken.compare_exchange_weak(next, next + 1)) continue;
      meeting_.work.doChunk(next % chunks_);
      activity_.advance();
      ++done;
      next = meeting_.chunksTaken;
    }
    if (done > 0 && meeting_.chunksDone.fetch_add(done) + done == end) changes_.notify();
  }

  InProcessTransport& transport_;
  Activity& activity_;
  WaitPoint& changes_;
  Meeting& meeting_;
  const int member_;
  const uint64_t members_;
  const uint64_t chunks_;
  const std::string description_;
  uint64_t round_ = 0;
};

class InProcessCommunicator final : public Communicator {
 public:
  InProcessCommunicator(InProcessTransport& transport, int rank)
      : transport_(transport), rank_(rank) {}

  absl::StatusOr<std::unique_ptr<Transfer>> prepare(const Collective& collective) override {
    return transport_.prepare(rank_, collective);
  }
  absl::Status poll() override { return transport_.failure().status(); }

 private:
  InProcessTransport& transport_;
  const int rank_;
};

absl::StatusOr<std::unique_ptr<Communicator>> InProcessTransport::connect(int rank, Device&) {
  return std::make_unique<InProcessCommunicator>(*this, rank);
}

absl::StatusOr<std::unique_ptr<Transfer>> InProcessTransport::prepare(
    int rank, const Collective& collective) {
  const std::vector<int>& members = collective.members;
  MW_ASSIGN_OR_RETURN(const int member, memberOf(collective, rank));
  const std::lock_guard lock(mutex_);
  Group& group = groups_.try_emplace(members, members.size(), options_.spin).first->second;
  const size_t index = group.prepared[member]++;
  if (index == group.meetings.size()) group.meetings.emplace_back(collective);
  Meeting& meeting = group.meetings[index];
  const Collective& first = meeting.collective;
  if (first.kind != collective.kind || first.type != collective.type ||
      first.reduction != collective.reduction || first.counts != collective.counts ||
      first.pieces.size() != collective.pieces.size()) {
    return invalidInput(collective.description, " on rank ", rank, " does not match ",
                        first.description, " on another rank");
  }
  meeting.work.setBuffers(member, collective.source, collective.destination);
  return std::make_unique<InProcessTransfer>(*this, group, meeting, member, collective.description);
}

}  // namespace

std::unique_ptr<Transport> createInProcessTransport(const InProcessOptions& options) {
  return std::make_unique<InProcessTransport>(options);
}

}  // namespace meshwright
