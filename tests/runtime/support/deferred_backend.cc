#include "tests/runtime/support/deferred_backend.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <map>

#include "runtime/program/instruction.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

using Work = std::function<absl::Status()>;
using Queue = std::deque<Work>;

absl::Status defer(Queue& queue, Work work) {
  queue.push_back(std::move(work));
  return absl::OkStatus();
}

struct DeferredOperation final : DeviceOperation {
  DeferredOperation(Queue& queue, std::unique_ptr<DeviceOperation> inner, size_t operandCount)
      : queue(queue), inner(std::move(inner)), operandCount(operandCount) {}

  absl::Status enqueue(void* const* operands) override {
    return defer(queue, [this, copies = std::vector(operands, operands + operandCount)] {
      return inner->enqueue(copies.data());
    });
  }

  Queue& queue;
  std::unique_ptr<DeviceOperation> inner;
  size_t operandCount;
};

struct DeferredDevice final : Device {
  explicit DeferredDevice(std::unique_ptr<Device> inner) : inner(std::move(inner)) {}

  absl::StatusOr<std::unique_ptr<DeviceOperation>> prepare(
      const program::Instruction& what) override {
    MW_ASSIGN_OR_RETURN(auto operation, inner->prepare(what));
    return std::make_unique<DeferredOperation>(*queue, std::move(operation),
                                               operandsOf(what).size());
  }
  absl::StatusOr<DeviceAddress> allocateArena(uint64_t bytes) override {
    return inner->allocateArena(bytes);
  }
  absl::Status upload(DeviceAddress destination, size_t bytes,
                      absl::FunctionRef<void(std::span<std::byte>)> fill) override {
    std::vector staged(bytes, std::byte{0xff});
    fill(staged);
    return defer(*queue, [=] {
      std::ranges::copy(staged, destination);
      return absl::OkStatus();
    });
  }
  absl::Status download(DeviceAddress source, std::span<std::byte> destination) override {
    return defer(*queue, [=, this] { return inner->download(source, destination); });
  }
  absl::Status enqueueSequence(int sequence, absl::FunctionRef<absl::Status()> all) override {
    if (const auto known = recordings.find(sequence); known != recordings.end()) {
      queue->insert(queue->end(), known->second.begin(), known->second.end());
      return absl::OkStatus();
    }
    const auto before = std::ssize(*queue);
    MW_RETURN_IF_ERROR(all());
    recordings[sequence].assign(queue->begin() + before, queue->end());
    return absl::OkStatus();
  }
  absl::StatusOr<Fence> enqueueFence() override { return Fence(done + queue->size()); }
  absl::Status await(Fence fence, absl::FunctionRef<absl::Status()>) override {
    for (; Fence(done) < fence; ++done, queue->pop_front()) MW_RETURN_IF_ERROR(queue->front()());
    return absl::OkStatus();
  }
  int stepsInFlight() const override { return 2; }
  void* nativeQueue() const override { return queue.get(); }

  std::unique_ptr<Device> inner;
  std::unique_ptr<Queue> queue = std::make_unique<Queue>();
  std::map<int, Queue> recordings;
  uint64_t done = 0;
};

struct DeferredTransfer final : Transfer {
  DeferredTransfer(Queue& queue, std::unique_ptr<Transfer> inner)
      : queue(queue), inner(std::move(inner)) {}

  absl::Status start() override {
    return defer(queue, [this] { return inner->start(); });
  }
  absl::Status wait() override {
    return defer(queue, [this] { return inner->wait(); });
  }

  Queue& queue;
  std::unique_ptr<Transfer> inner;
};

struct DeferredCommunicator final : Communicator {
  DeferredCommunicator(Queue& queue, std::unique_ptr<Communicator> inner)
      : queue(queue), inner(std::move(inner)) {}

  absl::StatusOr<std::unique_ptr<Transfer>> prepare(const Collective& collective) override {
    MW_ASSIGN_OR_RETURN(auto transfer, inner->prepare(collective));
    return std::make_unique<DeferredTransfer>(queue, std::move(transfer));
  }
  absl::Status poll() override { return inner->poll(); }

  Queue& queue;
  std::unique_ptr<Communicator> inner;
};

struct DeferredTransport final : Transport {
  explicit DeferredTransport(std::unique_ptr<Transport> inner) : inner(std::move(inner)) {}

  int worldSize() const override { return inner->worldSize(); }
  std::vector<int> localRanks() const override { return inner->localRanks(); }
  Activity& activityOf(int rank) override { return inner->activityOf(rank); }
  absl::StatusOr<std::unique_ptr<Communicator>> connect(int rank, Device& device) override {
    MW_ASSIGN_OR_RETURN(auto communicator, inner->connect(rank, device));
    return std::make_unique<DeferredCommunicator>(*static_cast<Queue*>(device.nativeQueue()),
                                                  std::move(communicator));
  }
  absl::Status broadcast(int root, std::span<std::byte> bytes) override {
    return inner->broadcast(root, bytes);
  }
  void abort(const absl::Status& reason) override { inner->abort(reason); }
  absl::Status poll() override { return inner->poll(); }

  std::unique_ptr<Transport> inner;
};

}  // namespace

absl::StatusOr<Backend> createDeferredBackend(const program::Program& program,
                                              const BackendOptions& options) {
  MW_ASSIGN_OR_RETURN(Backend backend, createBackend(program, options));
  backend.transport = std::make_unique<DeferredTransport>(std::move(backend.transport));
  for (auto& device : backend.devices) device = std::make_unique<DeferredDevice>(std::move(device));
  return backend;
}

}  // namespace meshwright
