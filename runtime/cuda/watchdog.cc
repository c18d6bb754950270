#include "runtime/cuda/watchdog.h"

#include <atomic>
#include <condition_variable>
#include <cstring>

#include "runtime/support/status_macros.h"

namespace meshwright::cuda {

absl::StatusOr<std::unique_ptr<Watchdog>> Watchdog::create(Activity& activity,
                                                           const CudaDevice& device,
                                                           NcclGroups& groups) {
  std::unique_ptr<Watchdog> watchdog(new Watchdog(device, groups));
  MW_ASSIGN_OR_RETURN(watchdog->mark_, device.gpu().allocatePinned(sizeof(uint32_t)));
  std::memset(watchdog->mark_.get(), 0, sizeof(uint32_t));
  MW_RETURN_IF_ERROR(MW_DRIVER_CALL(cuMemHostGetDevicePointer, &watchdog->markOnDevice_,
                                    watchdog->mark_.get(), 0));
  watchdog->scope_.emplace(activity, "", *watchdog);
  watchdog->thread_ =
      std::jthread([self = watchdog.get()](const std::stop_token& stop) { self->run(stop); });
  return watchdog;
}

uint32_t Watchdog::watch(const NcclWait& wait) {
  const std::lock_guard lock(mutex_);
  transfers_.push_back(wait);
  return transfers_.size() - 1;
}

absl::Status Watchdog::enqueueMark(uint32_t mark, CUstream stream) const {
  return MW_DRIVER_CALL(cuStreamWriteValue32, stream, markOnDevice_, mark,
                        CU_STREAM_WRITE_VALUE_DEFAULT);
}

void Watchdog::stop() {
  thread_ = {};
  scope_.reset();
}

void Watchdog::operator()(Sighting& seen) const {
  const uint32_t mark = std::atomic_ref(*reinterpret_cast<uint32_t*>(mark_.get()));
  // With the count of fences, the same transfer of a later step is another place.
  seen.progress += (device_.fencesReached() << 32) + mark;
  // The GPU's wait counts only while the host has nothing else to be held up by.
  if (mark % 2 == 0 || groups_.isAborted() || seen.usesFile || !seen.awaited.empty()) return;
  const std::lock_guard lock(mutex_);
  transfers_[mark / 2](seen);
}

void Watchdog::run(const std::stop_token& stop) {
  constexpr Clock::duration kPeriod = std::chrono::milliseconds(50);
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any sleep;
  while (!stop.stop_requested() && groups_.poll().ok()) {
    sleep.wait_for(lock, stop, kPeriod, [] { return false; });
  }
}

}  // namespace meshwright::cuda
