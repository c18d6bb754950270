// No thread works in the background. A rank that waits for one transfer carries on with all that it
// has started, which is why waits may come in any order.
#include "runtime/comm/process_transport.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "runtime/comm/collective_work.h"
#include "runtime/comm/message_plan.h"
#include "runtime/comm/shared_communicator.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

// Lends buffers to the reductions that are under way. It stops growing after the first steps.
class ScratchPool {
 public:
  using Buffer = std::multimap<size_t, std::vector<std::byte>>::node_type;

  Buffer take(size_t bytes) {
    auto fit = free_.lower_bound(bytes);
    if (fit == free_.end()) {
      if (!free_.empty()) free_.erase(std::prev(free_.end()));
      fit = free_.emplace(bytes, bytes);
    }
    return free_.extract(fit);
  }
  void giveBack(Buffer buffer) { free_.insert(std::move(buffer)); }

 private:
  std::multimap<size_t, std::vector<std::byte>> free_;  // By size.
};

class MessageTransfer;

// What the transfers of one rank share.
struct Traffic {
  ProcessGroup& processes;
  ScratchPool scratch;
  std::vector<MessageTransfer*> uncombined;  // Reductions that are still in their first round.
};

class MessageTransfer final : public Transfer {
 public:
  MessageTransfer(Traffic& traffic, MessagePlan plan, std::string description)
      : traffic_(traffic), plan_(std::move(plan)), description_(std::move(description)) {}

  ~MessageTransfer() override {
    // The link must not be left with messages that are gone.
    if (isUnderWay_) {
      traffic_.processes.abort(absl::CancelledError(absl::StrCat(description_, " was abandoned")));
    }
    std::erase(traffic_.uncombined, this);
  }

  absl::Status start() override {
    if (plan_.scratchBytes() > 0) scratch_ = traffic_.scratch.take(plan_.scratchBytes());
    first_ = plan_.first(scratch_ ? scratch_.mapped().data() : nullptr);
    isUnderWay_ = true;
    // A pipeline has many sends under way, which must not add to the cost of every other call.
    if (plan_.reduces()) {
      traffic_.uncombined.push_back(this);
    } else {
      plan_.combine();
    }
    // A failure is final, so wait() reports it.
    if (traffic_.processes.post(first_).ok()) advanceAll().IgnoreError();
    return absl::OkStatus();
  }

  absl::Status wait() override {
    const auto advance = [&] { return advanceAll(); };
    while (!plan_.isAtLastSegment()) {
      // Each segment is a wait of its own, since long waits sleep.
      MW_RETURN_IF_ERROR(traffic_.processes.await(plan_.incoming(), description_,
                                                  [&] { return advanceAll(/*but=*/this); }));
      MW_RETURN_IF_ERROR(advance());
    }
    MW_RETURN_IF_ERROR(traffic_.processes.await(first_, description_, advance));
    MW_RETURN_IF_ERROR(advance());
    if (!plan_.second().empty()) {
      MW_RETURN_IF_ERROR(traffic_.processes.await(plan_.second(), description_, advance));
    }
    isUnderWay_ = false;
    return absl::OkStatus();
  }

 private:
  absl::Status advanceAll(const MessageTransfer* but = nullptr) {
    std::vector<MessageTransfer*>& transfers = traffic_.uncombined;
    for (size_t index = 0; index < transfers.size();) {
      MessageTransfer& transfer = *transfers[index++];
      if (&transfer == but) continue;
      if (!transfer.plan_.isAtLastSegment()) {
        if (!traffic_.processes.haveFinished(transfer.plan_.incoming())) continue;
        transfer.plan_.combineSegment();
        MW_RETURN_IF_ERROR(traffic_.processes.post(transfer.plan_.incoming()));
        index = 0;
        continue;
      }
      if (!traffic_.processes.haveFinished(transfer.first_)) continue;
      transfers.erase(transfers.begin() + --index);
      transfer.plan_.combine();
      traffic_.scratch.giveBack(std::move(transfer.scratch_));
      MW_RETURN_IF_ERROR(traffic_.processes.post(transfer.plan_.second()));
      // Posting made progress, perhaps with a transfer that has been passed.
      index = 0;
    }
    return absl::OkStatus();
  }

  Traffic& traffic_;
  MessagePlan plan_;
  const std::string description_;
  std::span<Message> first_;
  ScratchPool::Buffer scratch_;
  bool isUnderWay_ = false;
};

class MessageCommunicator final : public Communicator {
 public:
  explicit MessageCommunicator(ProcessGroup& processes)
      : traffic_{processes}, nextTags_(processes.size(), 1) {}

  // Since preparing may block, two ranks prepare the collectives that they share in one order. So
  // counting them gives both the same tags.
  absl::StatusOr<std::unique_ptr<Transfer>> prepare(const Collective& collective) override {
    const int rank = traffic_.processes.index();
    const std::vector<int>& members = collective.members;
    MW_ASSIGN_OR_RETURN(const int member, memberOf(collective, rank));
    std::vector<int> tags;
    for (int peer : members) {
      tags.push_back(nextTags_[peer]);
      if (peer == rank) continue;
      if (nextTags_[peer] > traffic_.processes.tagCount() - 2) {
        return absl::ResourceExhaustedError(absl::StrCat(
            "the ", traffic_.processes.tagCount(), " tags between ranks ", rank, " and ", peer,
            " ran out at ", collective.description, "; use fewer micro-batches, or another MPI"));
      }
      nextTags_[peer] += 2;
    }
    return std::make_unique<MessageTransfer>(traffic_, MessagePlan(collective, member, tags),
                                             collective.description);
  }

  absl::Status poll() override { return traffic_.processes.poll(); }

 private:
  Traffic traffic_;
  std::vector<int> nextTags_;  // By peer.
};

class ProcessTransport final : public Transport {
 public:
  ProcessTransport(std::shared_ptr<ProcessGroup> processes, std::unique_ptr<PeerMemory> memory,
                   bool spin)
      : processes_(std::move(processes)), memory_(std::move(memory)), spin_(spin) {}

  int worldSize() const override { return processes_->size(); }
  std::vector<int> localRanks() const override { return {processes_->index()}; }
  Activity& activityOf(int) override { return processes_->activity(); }

  absl::StatusOr<std::unique_ptr<Communicator>> connect(int, Device&) override {
    if (memory_) return createSharedCommunicator(*processes_, *memory_, spin_);
    return std::make_unique<MessageCommunicator>(*processes_);
  }

  absl::Status broadcast(int root, std::span<std::byte> bytes) override {
    return processes_->broadcast(root, bytes, "connecting the devices");
  }

  void abort(const absl::Status& reason) override { processes_->abort(reason); }
  absl::Status poll() override { return processes_->poll(); }

 private:
  const std::shared_ptr<ProcessGroup> processes_;
  const std::unique_ptr<PeerMemory> memory_;  // Null if messages carry the data.
  const bool spin_;
};

}  // namespace

std::unique_ptr<Transport> createProcessTransport(std::shared_ptr<ProcessGroup> processes) {
  return std::make_unique<ProcessTransport>(std::move(processes), nullptr, /*spin=*/false);
}

absl::StatusOr<std::unique_ptr<Transport>> createNearestTransport(
    std::shared_ptr<ProcessGroup> processes, bool spin) {
  MW_ASSIGN_OR_RETURN(std::unique_ptr<PeerMemory> memory, PeerMemory::open(*processes));
  return std::make_unique<ProcessTransport>(std::move(processes), std::move(memory), spin);
}

}  // namespace meshwright
