#include "runtime/cuda/watchdog.h"

#include <atomic>
#include <condition_variable>
#include <cstring>

#include "runtime/cuda/polling.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cuda {

absl::StatusOr<std::unique_ptr<Watchdog>> Watchdog::create(int rank, const CudaDevice& device,
                                                           NcclGroups& groups) {
  std::unique_ptr<Watchdog> watchdog(new Watchdog(rank, device, groups));
  MW_ASSIGN_OR_RETURN(watchdog->mark_, device.gpu().allocatePinned(sizeof(kNoTransfer)));
  std::memcpy(watchdog->mark_.get(), &kNoTransfer, sizeof(kNoTransfer));
  MW_RETURN_IF_ERROR(MW_DRIVER_CALL(cuMemHostGetDevicePointer, &watchdog->markOnDevice_,
                                    watchdog->mark_.get(), 0));
  watchdog->thread_ =
      std::jthread([self = watchdog.get()](const std::stop_token& stop) { self->run(stop); });
  return watchdog;
}

uint32_t Watchdog::watch(const Patience& patience) {
  const std::lock_guard lock(mutex_);
  transfers_.push_back(patience);
  return transfers_.size() - 1;
}

absl::Status Watchdog::enqueueMark(uint32_t transfer, CUstream stream) const {
  return MW_DRIVER_CALL(cuStreamWriteValue32, stream, markOnDevice_, transfer,
                        CU_STREAM_WRITE_VALUE_DEFAULT);
}

void Watchdog::run(const std::stop_token& stop) {
  constexpr Clock::duration kPeriod = std::chrono::milliseconds(50);
  const std::atomic_ref mark(*reinterpret_cast<uint32_t*>(mark_.get()));
  std::condition_variable_any sleep;
  // With the count of fences, the same transfer of a later step is another place.
  std::pair<uint32_t, uint64_t> place;
  Stopwatch inPlace;
  while (!stop.stop_requested() && groups_.poll().ok()) {
    std::unique_lock lock(mutex_);
    sleep.wait_for(lock, stop, kPeriod, [] { return false; });
    const std::pair now(mark.load(), device_.fencesReached());
    if (std::exchange(place, now) != now) inPlace = {};
    const absl::Status status = transfers_[place.first].check(rank_, inPlace.read());
    lock.unlock();
    if (!status.ok()) groups_.fail(status).IgnoreError();
  }
}

}  // namespace meshwright::cuda
