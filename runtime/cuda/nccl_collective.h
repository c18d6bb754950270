// One member's side of a collective, as NCCL calls and the copies around them.
#pragma once

#include <optional>
#include <vector>

#include "runtime/comm/communicator.h"
#include "runtime/cuda/nccl_api.h"
#include "runtime/cuda/reduction_keys.h"

namespace meshwright::cuda {

// NCCL's collectives need equal pieces. Uneven ones are sent and received one by one if they are
// only moved, and are padded in scratch memory if they are reduced.
class NcclCollective {
 public:
  // `codec` is present if the elements are reduced as keys.
  NcclCollective(const Collective& collective, int member, std::optional<KeyCodec> codec);

  size_t scratchBytes() const;

  // The three stages, in order. Only the second calls NCCL, inside a group of calls.
  absl::Status enqueueBefore(DeviceAddress scratch, CUstream stream) const;
  absl::Status callNccl(DeviceAddress scratch, ncclComm_t comm, CUstream stream) const;
  absl::Status enqueueAfter(DeviceAddress scratch, CUstream stream) const;

 private:
  struct Piece {
    DeviceAddress address = nullptr;
    size_t bytes = 0;
  };

  void cutIntoPieces();
  void pickOwnPieces();
  absl::Status reduce(DeviceAddress scratch, ncclComm_t comm, CUstream stream) const;
  absl::Status sendAndReceive(ncclComm_t comm, CUstream stream) const;
  // Where the `index`-th of the counts lies in scratch memory.
  DeviceAddress slot(DeviceAddress scratch, size_t index) const;
  size_t ownIndex() const { return collective_.kind == program::Start::ALL_REDUCE ? 0 : member_; }

  const Collective collective_;
  const size_t member_;
  const std::optional<KeyCodec> codec_;
  const int64_t width_;
  const int64_t reducedWidth_;
  const int64_t longest_;
  const bool even_;
  const bool staged_;
  std::vector<Piece> sent_;  // By member, as is `received_`. Empty if NCCL has the collective.
  std::vector<Piece> received_;
};

bool reduces(const Collective& collective);
// Whether it runs on the communicator of all ranks. Sends and receives involve only their two ends,
// so their many irregular groups need no communicators of their own.
bool usesWorld(const Collective& collective);

}  // namespace meshwright::cuda
