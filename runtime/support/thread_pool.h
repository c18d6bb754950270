// A fixed team of threads that work on one job at a time.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/support/wait_point.h"

namespace meshwright {

// The caller of a job is thread 0, so a pool of one starts no thread. Jobs do not nest.
class ThreadPool {
 public:
  static absl::StatusOr<std::unique_ptr<ThreadPool>> create(int size, bool spin);
  ~ThreadPool();

  int size() const { return static_cast<int>(workers_.size()) + 1; }

  // Calls `job` on every thread, all at the same time, and returns when all have finished.
  void onEveryThread(absl::FunctionRef<void(int thread)> job);
  // Calls `job` for each index in [0, count), on whichever thread is free.
  void forEach(int64_t count, absl::FunctionRef<void(int64_t index, int thread)> job);

 private:
  explicit ThreadPool(bool spin) : posted_(spin), finished_(spin) {}
  void work(int thread);

  std::vector<std::thread> workers_;
  const absl::FunctionRef<void(int)>* job_ = nullptr;  // Null tells the workers to end.
  std::atomic<uint64_t> jobsPosted_ = 0;
  std::atomic<int> busyWorkers_ = 0;
  WaitPoint posted_;
  WaitPoint finished_;
};

}  // namespace meshwright
