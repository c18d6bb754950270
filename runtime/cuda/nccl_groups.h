// The life of one rank's NCCL communicators. They are non-blocking, so that they can be aborted.
#pragma once

#include <atomic>
#include <future>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/comm/activity.h"
#include "runtime/comm/communicator.h"
#include "runtime/cuda/gpu.h"
#include "runtime/cuda/nccl_api.h"
#include "runtime/support/wait_point.h"

namespace meshwright::cuda {

// What a rank waits in. NCCL does not tell which of the peers is late.
struct NcclWait {
  std::string operation;  // "the all-reduce at model.mlir:7:3".
  std::vector<int> peers;
  Clock::duration patience{};  // As in Sighting.

  void operator()(Sighting& seen) const {
    seen.operation = operation;
    seen.awaited = peers;
    seen.patience = patience;
  }
};

// A failure, here or elsewhere, aborts `run` and every communicator of the rank.
class NcclGroups {
 public:
  NcclGroups(Transport& run, int rank, const Gpu& gpu) : run_(run), rank_(rank), gpu_(gpu) {}

  // Returns once all `size` members have joined. The communicator lasts until shutDown().
  absl::StatusOr<ncclComm_t> join(const ncclUniqueId& id, int size, int member,
                                  const NcclWait& wait);
  // Makes `calls` as one group of calls. Returns once their work is in the stream, which at first
  // use needs the peers.
  absl::Status issue(ncclComm_t comm, const NcclWait& wait,
                     absl::FunctionRef<absl::Status()> calls);
  // Polls until `done`, or until the run fails.
  absl::Status await(const NcclWait& wait, absl::FunctionRef<absl::StatusOr<bool>()> done);

  // Any thread may call these three. The first two return the run's first failure.
  absl::Status poll();
  absl::Status fail(const absl::Status& reason);
  bool isAborted() const { return aborted_; }

  // The last call. No graph refers to a communicator, and no other thread is in this object.
  void shutDown(const NcclWait& wait);

 private:
  absl::Status onThisRank(const absl::Status& status) const;
  absl::Status callUnlessAborted(absl::FunctionRef<absl::Status()> call);
  absl::Status settle(ncclComm_t comm, const NcclWait& wait);
  absl::Status findAsynchronousError();
  void abortAll();
  bool finalizeAll();
  void endInBackground(decltype(NcclApi::ncclCommAbort) end, ncclComm_t comm);

  Transport& run_;
  const int rank_;
  const Gpu& gpu_;
  std::timed_mutex insideNccl_;  // Held during calls on a communicator.
  std::atomic<bool> aborted_ = false;
  std::mutex mutex_;  // Guards the rest. It is never taken after `insideNccl_`.
  std::vector<ncclComm_t> comms_;
  std::vector<std::future<void>> endings_;
};

}  // namespace meshwright::cuda
