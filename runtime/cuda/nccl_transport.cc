// Data moves over NCCL. The host transport brings NCCL's first id, and news of a failure.
#include "runtime/cuda/backend.h"
#include "runtime/cuda/nccl_communicator.h"
#include "runtime/support/errors.h"
#include "runtime/support/first_error.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cuda {
namespace {

class NcclTransport final : public Transport {
 public:
  explicit NcclTransport(std::unique_ptr<Transport> host) : host_(std::move(host)) {}

  absl::Status shareWorldId() {
    MW_RETURN_IF_ERROR(loadDriver());
    MW_RETURN_IF_ERROR(loadNccl());
    if (localRanks().front() == 0) MW_RETURN_IF_ERROR(MW_NCCL_CALL(ncclGetUniqueId, &worldId_));
    return broadcast(0, std::as_writable_bytes(std::span(&worldId_, 1)));
  }

  int worldSize() const override { return host_->worldSize(); }
  std::vector<int> localRanks() const override { return host_->localRanks(); }
  Activity& activityOf(int rank) override { return host_->activityOf(rank); }

  absl::StatusOr<std::unique_ptr<Communicator>> connect(int rank, Device& device) override {
    auto* gpu = dynamic_cast<CudaDevice*>(&device);
    if (gpu == nullptr) return invalidInput("NCCL cannot connect rank ", rank, ", which is no GPU");
    return connectNccl(*this, rank, *gpu, worldId_);
  }

  absl::Status broadcast(int root, std::span<std::byte> bytes) override {
    return host_->broadcast(root, bytes);
  }

  // Each communicator sees it at its next poll.
  void abort(const absl::Status& reason) override {
    if (!poll().ok()) return;
    failure_.record(reason);
    host_->abort(failure_.status());
  }

  absl::Status poll() override {
    if (!failure_.isSet()) failure_.record(host_->poll());
    return failure_.status();
  }

 private:
  const std::unique_ptr<Transport> host_;
  ncclUniqueId worldId_{};
  FirstError failure_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Transport>> createNcclTransport(std::unique_ptr<Transport> host) {
  auto transport = std::make_unique<NcclTransport>(std::move(host));
  if (transport->worldSize() > 1) MW_RETURN_IF_ERROR(transport->shareWorldId());
  return transport;
}

}  // namespace meshwright::cuda
