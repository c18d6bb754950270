// Every transfer of a rank, whatever its group, goes to one communication stream in the order of
// the program. Validation has shown that this order cannot deadlock, and it is the one global order
// that NCCL demands of communicators that share a GPU.
#include "runtime/cuda/nccl_communicator.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>

#include "runtime/cuda/nccl_collective.h"
#include "runtime/cuda/nccl_groups.h"
#include "runtime/cuda/polling.h"
#include "runtime/cuda/watchdog.h"
#include "runtime/program/data_type.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cuda {
namespace {

// Starting NCCL takes seconds even when no rank is late.
constexpr Clock::duration kSetUpPatience = std::chrono::minutes(1);
// Ahead of compute, so that a transfer starts as soon as there is room on the GPU.
constexpr int kStreamPriority = -1;

std::vector<int> peersIn(const Collective& collective, int rank) {
  std::vector<int> peers = collective.members;
  if (collective.kind == program::Start::SEND_RECV) {
    peers.clear();
    for (const program::Piece& piece : collective.pieces) {
      const int sender = collective.members[piece.sender()];
      const int receiver = collective.members[piece.receiver()];
      if (sender == rank || receiver == rank) peers.push_back(sender == rank ? receiver : sender);
    }
  }
  std::erase(peers, rank);
  return peers;
}

// A collective that needs no peer.
class LocalTransfer final : public Transfer {
 public:
  LocalTransfer(const CudaDevice& device, const Collective& collective)
      : device_(device),
        source_(collective.source),
        destination_(collective.destination),
        bytes_(collective.counts[0] * byteWidth(collective.type)) {}

  absl::Status start() override {
    MW_RETURN_IF_ERROR(device_.gpu().enter());
    return enqueueCopy(source_, destination_, bytes_, device_.stream());
  }
  absl::Status wait() override { return absl::OkStatus(); }

 private:
  const CudaDevice& device_;
  DeviceAddress source_;
  DeviceAddress destination_;
  const size_t bytes_;
};

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(Transport& run, int rank, CudaDevice& device)
      : rank_(rank),
        activity_(run.activityOf(rank)),
        device_(device),
        groups_(run, rank, device.gpu()) {}
  ~NcclCommunicator() override;

  absl::Status joinWorld(int worldSize, const ncclUniqueId& id);
  absl::StatusOr<std::unique_ptr<Transfer>> prepare(const Collective& collective) override;
  absl::Status poll() override { return groups_.poll(); }

 private:
  class NcclTransfer;

  NcclWait setUpWait(std::vector<int> members) const;
  absl::StatusOr<ncclComm_t> commFor(const std::vector<int>& members, int member);
  absl::StatusOr<ncclUniqueId> shareId(const std::vector<int>& members, const NcclWait& wait);
  absl::StatusOr<std::optional<KeyCodec>> codecFor(const Collective& collective);
  absl::Status reserveScratch(size_t bytes);

  const int rank_;
  Activity& activity_;
  CudaDevice& device_;
  NcclGroups groups_;
  Owned<CUstream> stream_;
  std::unique_ptr<Watchdog> watchdog_;
  ncclComm_t world_ = nullptr;
  std::vector<int> otherRanks_;
  std::map<std::vector<int>, ncclComm_t> comms_;  // By members, in member order.
  PinnedMemory idOnHost_;
  DeviceMemory idOnDevice_;
  Owned<CUmodule> keyKernels_;
  // Transfers run one at a time, so they share the last. A graph may still use the others.
  std::vector<DeviceMemory> scratch_;
  size_t scratchBytes_ = 0;
  bool anyStarted_ = false;
  std::vector<Owned<CUevent>> events_;
};

class NcclCommunicator::NcclTransfer final : public Transfer {
 public:
  NcclTransfer(NcclCommunicator& owner, NcclCollective collective, ncclComm_t comm, NcclWait wait,
               CUevent event)
      : owner_(owner),
        collective_(std::move(collective)),
        comm_(comm),
        wait_(std::move(wait)),
        number_(owner.watchdog_->watch(wait_)),
        event_(event) {}

  absl::Status start() override {
    CUstream stream = owner_.stream_.get();
    DeviceAddress scratch = owner_.scratch_.empty() ? nullptr : owner_.scratch_.back().get();
    owner_.anyStarted_ = true;
    MW_RETURN_IF_ERROR(owner_.device_.gpu().enter());
    MW_RETURN_IF_ERROR(MW_DRIVER_CALL(cuEventRecord, event_, owner_.device_.stream()));
    MW_RETURN_IF_ERROR(MW_DRIVER_CALL(cuStreamWaitEvent, stream, event_, 0));
    MW_RETURN_IF_ERROR(owner_.watchdog_->enqueueBegin(number_, stream));
    MW_RETURN_IF_ERROR(collective_.enqueueBefore(scratch, stream));
    MW_RETURN_IF_ERROR(owner_.groups_.issue(
        comm_, wait_, [&] { return collective_.callNccl(scratch, comm_, stream); }));
    MW_RETURN_IF_ERROR(collective_.enqueueAfter(scratch, stream));
    MW_RETURN_IF_ERROR(owner_.watchdog_->enqueueEnd(number_, stream));
    return MW_DRIVER_CALL(cuEventRecord, event_, stream);
  }

  absl::Status wait() override {
    MW_RETURN_IF_ERROR(owner_.device_.gpu().enter());
    return MW_DRIVER_CALL(cuStreamWaitEvent, owner_.device_.stream(), event_, 0);
  }

 private:
  NcclCommunicator& owner_;
  const NcclCollective collective_;
  ncclComm_t comm_;
  const NcclWait wait_;
  const uint32_t number_;
  // A wait refers to the latest record before it, so one event serves both directions.
  CUevent event_;
};

NcclCommunicator::~NcclCommunicator() {
  if (watchdog_ == nullptr) return;
  device_.gpu().enter().IgnoreError();
  // The timeout bounds these waits. After a failure, NCCL may still be in the middle of a call.
  for (CUstream stream : {device_.stream(), stream_.get()}) {
    if (poll().ok())
      groups_.await({"the GPU's last work"}, [&] { return isDone(stream); }).IgnoreError();
  }
  watchdog_->stop();
  device_.dropGraphs();
  groups_.shutDown({"leaving NCCL", otherRanks_});
  // What followed an aborted transfer in the stream may still use the scratch memory.
  // In a graph, that work is part of the device's stream.
  for (CUstream stream : {stream_.get(), device_.stream()}) {
    if (!gpusAreAbandoned()) pollUntil([&] { return isDone(stream); }).IgnoreError();
  }
}

NcclWait NcclCommunicator::setUpWait(std::vector<int> members) const {
  std::erase(members, rank_);
  return {"connecting over NCCL", std::move(members), kSetUpPatience};
}

absl::Status NcclCommunicator::joinWorld(int worldSize, const ncclUniqueId& id) {
  const Gpu& gpu = device_.gpu();
  MW_RETURN_IF_ERROR(gpu.enter());
  MW_ASSIGN_OR_RETURN(stream_, gpu.createStream(kStreamPriority));
  MW_ASSIGN_OR_RETURN(idOnHost_, gpu.allocatePinned(sizeof(id)));
  MW_ASSIGN_OR_RETURN(idOnDevice_, gpu.allocate(sizeof(id), "NCCL"));
  MW_ASSIGN_OR_RETURN(watchdog_, Watchdog::create(activity_, device_, groups_));
  std::vector<int> ranks(worldSize);
  std::iota(ranks.begin(), ranks.end(), 0);
  const NcclWait wait = setUpWait(ranks);
  otherRanks_ = wait.peers;
  MW_ASSIGN_OR_RETURN(world_, groups_.join(id, worldSize, rank_, wait));
  comms_[ranks] = world_;
  return absl::OkStatus();
}

// A group is made when its first collective is prepared, and involves only its members. Those come
// in the order of the program, which cannot deadlock. ncclCommSplit would need all ranks at once.
absl::StatusOr<ncclComm_t> NcclCommunicator::commFor(const std::vector<int>& members, int member) {
  if (const auto known = comms_.find(members); known != comms_.end()) return known->second;
  const NcclWait wait = setUpWait(members);
  MW_ASSIGN_OR_RETURN(const ncclUniqueId id, shareId(members, wait));
  MW_ASSIGN_OR_RETURN(ncclComm_t comm, groups_.join(id, members.size(), member, wait));
  comms_[members] = comm;
  return comm;
}

// The first member makes an id, and sends it to the others over the world's communicator.
absl::StatusOr<ncclUniqueId> NcclCommunicator::shareId(const std::vector<int>& members,
                                                       const NcclWait& wait) {
  CUstream stream = stream_.get();
  std::byte* buffer = idOnDevice_.get();
  const bool makesId = rank_ == members.front();
  ncclUniqueId id{};
  if (makesId) {
    MW_RETURN_IF_ERROR(MW_NCCL_CALL(ncclGetUniqueId, &id));
    std::memcpy(idOnHost_.get(), &id, sizeof(id));
    MW_RETURN_IF_ERROR(MW_DRIVER_CALL(cuMemcpyHtoDAsync, devicePointer(buffer), idOnHost_.get(),
                                      sizeof(id), stream));
  }
  MW_RETURN_IF_ERROR(groups_.issue(world_, wait, [&] {
    if (!makesId) {
      return MW_NCCL_CALL(ncclRecv, buffer, sizeof(id), ncclUint8, members.front(), world_, stream);
    }
    for (int peer : std::span(members).subspan(1)) {
      MW_RETURN_IF_ERROR(
          MW_NCCL_CALL(ncclSend, buffer, sizeof(id), ncclUint8, peer, world_, stream));
    }
    return absl::OkStatus();
  }));
  MW_RETURN_IF_ERROR(MW_DRIVER_CALL(cuMemcpyDtoHAsync, idOnHost_.get(), devicePointer(buffer),
                                    sizeof(id), stream));
  MW_RETURN_IF_ERROR(groups_.await(wait, [&] { return isDone(stream); }));
  std::memcpy(&id, idOnHost_.get(), sizeof(id));
  return id;
}

absl::StatusOr<std::optional<KeyCodec>> NcclCommunicator::codecFor(const Collective& collective) {
  if (!reduces(collective) || keyWidth(collective.type, collective.reduction) == 0) {
    return std::nullopt;
  }
  if (keyKernels_ == nullptr) {
    MW_ASSIGN_OR_RETURN(keyKernels_, loadKeyKernels(device_.gpu()));
  }
  MW_ASSIGN_OR_RETURN(const KeyCodec codec,
                      findKeyCodec(keyKernels_.get(), collective.type, collective.reduction));
  return codec;
}

absl::Status NcclCommunicator::reserveScratch(size_t bytes) {
  if (bytes <= scratchBytes_) return absl::OkStatus();
  if (!anyStarted_) scratch_.clear();
  MW_ASSIGN_OR_RETURN(DeviceMemory memory, device_.gpu().allocate(bytes, "a reduction's scratch"));
  scratch_.push_back(std::move(memory));
  scratchBytes_ = bytes;
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Transfer>> NcclCommunicator::prepare(const Collective& collective) {
  const std::vector<int>& members = collective.members;
  const int member = static_cast<int>(std::ranges::find(members, rank_) - members.begin());
  if (member == std::ssize(members)) {
    return invalidInput("rank ", rank_, " is not a member of ", collective.description);
  }
  if (!usesWorld(collective) && (members.size() == 1 || std::ranges::max(collective.counts) == 0)) {
    return std::make_unique<LocalTransfer>(device_, collective);
  }
  MW_RETURN_IF_ERROR(device_.gpu().enter());
  MW_ASSIGN_OR_RETURN(ncclComm_t comm, usesWorld(collective) ? world_ : commFor(members, member));
  MW_ASSIGN_OR_RETURN(const std::optional<KeyCodec> codec, codecFor(collective));
  NcclCollective calls(collective, member, codec);
  MW_RETURN_IF_ERROR(reserveScratch(calls.scratchBytes()));
  MW_ASSIGN_OR_RETURN(Owned<CUevent> event, device_.gpu().createEvent());
  events_.push_back(std::move(event));
  NcclWait wait{collective.description, peersIn(collective, rank_)};
  return std::make_unique<NcclTransfer>(*this, std::move(calls), comm, std::move(wait),
                                        events_.back().get());
}

}  // namespace

absl::StatusOr<std::unique_ptr<Communicator>> connectNccl(Transport& run, int rank,
                                                          CudaDevice& device,
                                                          const ncclUniqueId& worldId) {
  auto communicator = std::make_unique<NcclCommunicator>(run, rank, device);
  if (run.worldSize() > 1) MW_RETURN_IF_ERROR(communicator->joinWorld(run.worldSize(), worldId));
  return communicator;
}

}  // namespace meshwright::cuda
