#include "runtime/support/thread_pool.h"

#include <system_error>

#include "absl/strings/str_cat.h"

namespace meshwright {

absl::StatusOr<std::unique_ptr<ThreadPool>> ThreadPool::create(int size, bool spin) {
  std::unique_ptr<ThreadPool> pool(new ThreadPool(spin));
  try {
    for (int thread = 1; thread < size; ++thread) {
      pool->workers_.emplace_back(&ThreadPool::work, pool.get(), thread);
    }
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot start ", size, " threads: ", error.what(),
                     "; use fewer ranks or threads, or raise the limit (ulimit -u)"));
  }
  return pool;
}

ThreadPool::~ThreadPool() {
  job_ = nullptr;
  ++jobsPosted_;
  posted_.notify();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::onEveryThread(absl::FunctionRef<void(int)> job) {
  if (workers_.empty()) return job(0);
  job_ = &job;
  busyWorkers_ = size() - 1;
  ++jobsPosted_;
  posted_.notify();
  job(0);
  finished_.await([&] { return busyWorkers_ == 0; });
}

void ThreadPool::forEach(int64_t count, absl::FunctionRef<void(int64_t, int)> job) {
  if (count <= 1 || workers_.empty()) {
    for (int64_t index = 0; index < count; ++index) job(index, 0);
    return;
  }
  // Each thread begins at its own index, so equal jobs find their data in the same core's cache.
  std::atomic<int64_t> next = size();
  onEveryThread([&](int thread) {
    for (int64_t index = thread; index < count; index = next++) job(index, thread);
  });
}

void ThreadPool::work(int thread) {
  for (uint64_t done = 0;; ++done) {
    posted_.await([&] { return jobsPosted_ > done; });
    if (job_ == nullptr) return;
    (*job_)(thread);
    if (--busyWorkers_ == 0) finished_.notify();
  }
}

}  // namespace meshwright
