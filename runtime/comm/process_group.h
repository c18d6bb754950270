// The processes of a run, and what they tell each other between and around the steps.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/comm/activity.h"
#include "runtime/comm/link.h"
#include "runtime/comm/roll_call.h"
#include "runtime/comm/stall_watch.h"
#include "runtime/comm/stalls.h"
#include "runtime/support/first_error.h"

namespace meshwright {

// That `rank` waited for `late` in `operation`, before the group was there to say more, or after.
absl::Status timeoutError(int rank, std::span<const int> late, Clock::duration timeout,
                          std::string_view operation);

// A status as bytes for another process, and back. Success is no bytes.
std::string encodeStatus(const absl::Status& status);
absl::Status decodeStatus(std::string_view bytes);

// Every process makes the same calls, from one thread at a time. `purpose` names a call in the
// message of a timeout. An error of any call is final, and reaches all the processes.
class ProcessGroup {
 public:
  // A process on its own, whose calls do nothing.
  ProcessGroup() = default;
  // Process `index` runs the rank of that number. A thread watches for stalls until finish().
  ProcessGroup(int index, int size, std::unique_ptr<Link> link,
               std::optional<Clock::duration> timeout);

  int index() const { return index_; }
  int size() const { return size_; }
  std::optional<Clock::duration> timeout() const { return timeout_; }
  // The first process is the one that reports, and writes what there is only one of.
  bool isFirst() const { return index_ == 0; }
  // That of this process's rank.
  Activity& activity() { return activity_; }

  absl::Status broadcast(int root, std::span<std::byte> bytes, std::string_view purpose);
  // The first process's text, for all.
  absl::StatusOr<std::string> share(std::string text, std::string_view purpose);
  // Each process's text, for the first. The others get nothing, and need not wait.
  absl::StatusOr<std::vector<std::string>> gather(std::string text, std::string_view purpose);
  // Copies bytes from process `from` to the first. It is nothing to the others.
  absl::Status sendToFirst(int from, std::span<std::byte> bytes, std::string_view purpose);
  // Waits for all, and returns the error of the lowest process that has one, with its rank unless
  // all have the same. That is not final.
  absl::Status agree(const absl::Status& own, std::string_view purpose);
  // The last call. Gives the run's first failure, unless `outcome` is a success in every process.
  absl::Status finish(const absl::Status& outcome);

  // Puts this process's rank before a failure that names none.
  absl::Status inThisRank(const absl::Status& failure) const;
  // Any thread may call these two.
  void abort(const absl::Status& reason);
  absl::Status poll();

  // For transfers between any two processes. After an error no message is touched again.

  int tagCount() const { return link_ ? link_->tagCount() : 1; }
  // Tag 0 is the group's own.
  absl::Status post(std::span<Message> messages);
  bool haveFinished(std::span<const Message> messages);
  // Returns once none of `messages` is pending. Calls `meanwhile` after each progress.
  absl::Status await(std::span<const Message> messages, std::string_view purpose,
                     absl::FunctionRef<absl::Status()> meanwhile);

 private:
  absl::Status exchange(std::vector<Message> messages, std::string_view purpose);
  std::unique_lock<std::mutex> lockLink();
  absl::Status useLink(absl::FunctionRef<absl::Status(Link&)> use);

  const int index_ = 0;
  const int size_ = 1;
  const std::unique_ptr<Link> link_;
  const std::optional<Clock::duration> timeout_;
  FirstError failure_;
  std::string agreedFailure_;  // The message of the latest.
  Activity activity_;
  std::mutex turnstile_;  // Keeps a thread that polls from shutting the others out of the link.
  std::mutex linkMutex_;  // Guards the next two as well.
  bool linkIsSpent_ = false;
  std::optional<RollCall> rollCall_;
  StallWatch watch_;
};

}  // namespace meshwright
