// The first of the errors that several threads may meet.
#pragma once

#include <atomic>
#include <mutex>

#include "absl/status/status.h"

namespace meshwright {

class FirstError {
 public:
  void record(const absl::Status& status) {
    if (status.ok()) return;
    const std::lock_guard lock(mutex_);
    if (isSet_) return;
    status_ = status;
    isSet_ = true;
  }

  bool isSet() const { return isSet_; }
  absl::Status status() const { return isSet_ ? status_ : absl::OkStatus(); }

 private:
  std::mutex mutex_;
  absl::Status status_;  // Constant once `isSet_`.
  std::atomic<bool> isSet_ = false;
};

}  // namespace meshwright
