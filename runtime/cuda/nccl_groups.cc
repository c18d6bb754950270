#include "runtime/cuda/nccl_groups.h"

#include <algorithm>
#include <thread>

#include "runtime/cuda/polling.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cuda {
namespace {

// Ending a communicator may wait for the other ranks of the machine, which may be busy or dead.
constexpr Clock::duration kLongestCleanEnd = std::chrono::minutes(2);
constexpr Clock::duration kLongestAbort = std::chrono::seconds(10);

// Whether the communicator's last call has finished.
absl::StatusOr<bool> isSettled(ncclComm_t comm) {
  ncclResult_t state = ncclSuccess;
  MW_RETURN_IF_ERROR(MW_NCCL_CALL(ncclCommGetAsyncError, comm, &state));
  MW_RETURN_IF_ERROR(ncclStatus("NCCL", state));
  return state == ncclSuccess;
}

}  // namespace

absl::Status NcclGroups::onThisRank(const absl::Status& status) const {
  if (status.ok()) return status;
  return absl::InternalError(absl::StrCat("rank ", rank_, " failed in ",
                                          run_.activityOf(rank_).look().place(), ": ",
                                          status.message(), "; set NCCL_DEBUG=WARN to learn more"));
}

absl::StatusOr<ncclComm_t> NcclGroups::join(const ncclUniqueId& id, int size, int member,
                                            const NcclWait& wait) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t comm = nullptr;
  const absl::Status status = callUnlessAborted(
      [&] { return MW_NCCL_CALL(ncclCommInitRankConfig, &comm, size, id, member, &config); });
  if (comm != nullptr) {
    const std::lock_guard lock(mutex_);
    comms_.push_back(comm);
  }
  if (!status.ok()) return fail(status);
  MW_RETURN_IF_ERROR(settle(comm, wait));
  return comm;
}

absl::Status NcclGroups::issue(ncclComm_t comm, const NcclWait& wait,
                               absl::FunctionRef<absl::Status()> calls) {
  const absl::Status status = callUnlessAborted([&] {
    MW_RETURN_IF_ERROR(ncclStatus("ncclGroupStart", nccl().ncclGroupStart()));
    absl::Status made = calls();
    made.Update(ncclStatus("ncclGroupEnd", nccl().ncclGroupEnd()));
    return made;
  });
  return status.ok() ? settle(comm, wait) : fail(status);
}

absl::Status NcclGroups::callUnlessAborted(absl::FunctionRef<absl::Status()> call) {
  const std::lock_guard lock(insideNccl_);
  return aborted_ ? run_.poll() : onThisRank(call());
}

absl::Status NcclGroups::settle(ncclComm_t comm, const NcclWait& wait) {
  return await(wait, [&]() -> absl::StatusOr<bool> {
    absl::StatusOr<bool> settled = false;
    MW_RETURN_IF_ERROR(callUnlessAborted([&] { return (settled = isSettled(comm)).status(); }));
    return settled;
  });
}

absl::Status NcclGroups::await(const NcclWait& wait,
                               absl::FunctionRef<absl::StatusOr<bool>()> done) {
  const Activity::Scope waiting(run_.activityOf(rank_), wait.operation, wait);
  const absl::Status status = pollUntil([&]() -> absl::StatusOr<bool> {
    MW_ASSIGN_OR_RETURN(const bool finished, done());
    MW_RETURN_IF_ERROR(run_.poll());
    return finished;
  });
  return status.ok() ? status : fail(status);
}

absl::Status NcclGroups::poll() {
  absl::Status status = run_.poll();
  if (status.ok()) status = findAsynchronousError();
  return status.ok() ? status : fail(status);
}

absl::Status NcclGroups::findAsynchronousError() {
  const std::lock_guard lock(mutex_);
  const std::unique_lock inside(insideNccl_, std::try_to_lock);
  if (!inside) return absl::OkStatus();
  for (ncclComm_t comm : comms_) MW_RETURN_IF_ERROR(onThisRank(isSettled(comm).status()));
  return absl::OkStatus();
}

absl::Status NcclGroups::fail(const absl::Status& reason) {
  run_.abort(reason);
  abortAll();
  return run_.poll();
}

void NcclGroups::abortAll() {
  const std::lock_guard lock(mutex_);
  aborted_ = true;
  if (comms_.empty()) return;
  // A call that does not return is waiting for room in a stuck stream, and only the abort frees it.
  const std::unique_lock inside(insideNccl_, kLongestAbort);
  for (ncclComm_t comm : std::exchange(comms_, {})) endInBackground(nccl().ncclCommAbort, comm);
}

// An abort stops the communicator's kernels at once. But it returns only when those of the other
// communicators have stopped too, and when the graphs that use it are gone.
void NcclGroups::endInBackground(decltype(NcclApi::ncclCommAbort) end, ncclComm_t comm) {
  std::packaged_task<void()> task([end, comm, context = gpu_.context()] {
    driver().cuCtxSetCurrent(context);
    end(comm);
  });
  endings_.push_back(task.get_future());
  std::thread(std::move(task)).detach();
}

// The rank's work is done, so a problem in NCCL from here on is no reason to fail the run.
bool NcclGroups::finalizeAll() {
  Stopwatch stopwatch;
  return std::ranges::all_of(comms_, [&](ncclComm_t comm) {
    if (!MW_NCCL_CALL(ncclCommFinalize, comm).ok()) return false;
    const absl::Status status = pollUntil([&]() -> absl::StatusOr<bool> {
      MW_RETURN_IF_ERROR(run_.poll());
      if (stopwatch.read() > kLongestCleanEnd) return absl::DeadlineExceededError("");
      return isSettled(comm);
    });
    return status.ok();
  });
}

void NcclGroups::shutDown(const NcclWait& wait) {
  NcclWait leaving = wait;
  leaving.patience = 3 * kLongestCleanEnd;
  const Activity::Scope waiting(run_.activityOf(rank_), wait.operation, leaving);
  if (!run_.poll().ok() || !finalizeAll()) abortAll();
  for (ncclComm_t comm : std::exchange(comms_, {})) endInBackground(nccl().ncclCommDestroy, comm);
  Stopwatch stopwatch;
  for (const std::future<void>& ending : endings_) {
    while (ending.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
      const bool clean = !aborted_ && run_.poll().ok();
      if (stopwatch.read() > (clean ? kLongestCleanEnd : kLongestAbort)) return abandonGpus();
    }
  }
}

}  // namespace meshwright::cuda
