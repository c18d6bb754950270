// Everything passes through the first process, so that each other one needs a single connection.
#include "runtime/comm/process_group.h"

#include <algorithm>
#include <tuple>

#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

std::span<std::byte> bytesOf(std::string& text) { return std::as_writable_bytes(std::span(text)); }
std::span<std::byte> bytesOf(uint64_t& number) {
  return std::as_writable_bytes(std::span(&number, 1));
}

Message sendTo(int peer, std::span<std::byte> bytes) { return {true, peer, 0, bytes}; }
Message receiveFrom(int peer, std::span<std::byte> bytes) { return {false, peer, 0, bytes}; }

bool isPending(const Message& message) { return message.pending > 0; }

std::vector<int> latePeers(std::span<const Message> messages) {
  std::vector<int> late;
  for (const Message& message : messages) {
    if (isPending(message)) late.push_back(message.peer);
  }
  std::ranges::sort(late);
  late.erase(std::ranges::unique(late).begin(), late.end());
  return late;
}

bool namesItsOrigin(const absl::Status& failure) {
  const std::string_view message = failure.message();
  return absl::IsCancelled(failure) || message.starts_with("rank") || message.starts_with("step ");
}

}  // namespace

absl::Status timeoutError(int rank, std::span<const int> late, Clock::duration timeout,
                          std::string_view operation) {
  return absl::DeadlineExceededError(
      absl::StrCat("rank ", rank, " waited ", formatSeconds(timeout), " for ", formatRanks(late),
                   " in ", operation, "; if the ranks are only slow, raise the timeout"));
}

std::string encodeStatus(const absl::Status& status) {
  if (status.ok()) return "";
  return absl::StrCat(std::string(1, static_cast<char>(status.code())), status.message());
}

absl::Status decodeStatus(std::string_view bytes) {
  if (bytes.empty()) return absl::OkStatus();
  return {static_cast<absl::StatusCode>(bytes.front()), bytes.substr(1)};
}

ProcessGroup::ProcessGroup(int index, int size, std::unique_ptr<Link> link,
                           std::optional<Clock::duration> timeout)
    : index_(index), size_(size), link_(std::move(link)), timeout_(timeout) {
  // Even with no timeout the others are to hear from this process.
  const Clock::duration limit = timeout.value_or(Clock::duration::max());
  rollCall_.emplace(index, size, limit);
  const auto judge = [this](std::span<const Sighting> own, Clock::duration elapsed) {
    return useLink([&](Link& link) { return rollCall_->take(link, own.front(), elapsed); });
  };
  failure_.record(watch_.start({&activity_, 1}, limit, StallWatch::periodFor(limit, size), judge));
}

std::unique_lock<std::mutex> ProcessGroup::lockLink() {
  const std::lock_guard turn(turnstile_);
  return std::unique_lock(linkMutex_);
}

absl::Status ProcessGroup::useLink(absl::FunctionRef<absl::Status(Link&)> use) {
  const std::unique_lock lock = lockLink();
  if (!link_ || linkIsSpent_) return failure_.status();
  if (!failure_.isSet()) {
    const absl::Status status = use(*link_);
    const std::optional<int> dead = status.ok() ? std::nullopt : link_->deadPeer();
    failure_.record(dead ? rollCall_->mourn(*dead) : status);
  }
  // Read once: nobody may learn of a failure, and free a message, while the link is still in use.
  const absl::Status failure = failure_.status();
  if (!failure.ok()) {
    linkIsSpent_ = true;
    link_->announce(failure);
  }
  return failure;
}

void ProcessGroup::abort(const absl::Status& reason) {
  failure_.record(reason);
  std::ignore = poll();
}

absl::Status ProcessGroup::poll() {
  return useLink([](Link& link) { return link.progress(); });
}

absl::Status ProcessGroup::post(std::span<Message> messages) {
  return useLink([&](Link& link) -> absl::Status {
    for (Message& message : messages) {
      if (!message.bytes.empty()) MW_RETURN_IF_ERROR(link.post(message));
    }
    return link.progress();
  });
}

bool ProcessGroup::haveFinished(std::span<const Message> messages) {
  const std::unique_lock lock = lockLink();
  return std::ranges::none_of(messages, isPending);
}

absl::Status ProcessGroup::await(std::span<const Message> messages, std::string_view purpose,
                                 absl::FunctionRef<absl::Status()> meanwhile) {
  const auto listLate = [&](Sighting& seen) {
    const std::unique_lock lock = lockLink();
    seen.awaited = latePeers(messages);
    // Each part of a long message that arrives is progress.
    for (const Message& message : messages) seen.progress += message.pending;
  };
  std::optional<Activity::Scope> waiting;
  for (const Clock::time_point begin = Clock::now();;) {
    bool arrived = false;
    MW_RETURN_IF_ERROR(useLink([&](Link& link) -> absl::Status {
      if (waiting && std::ranges::any_of(messages, isPending)) link.idle(Clock::now() - begin);
      MW_RETURN_IF_ERROR(link.progress());
      arrived = std::ranges::none_of(messages, isPending);
      return absl::OkStatus();
    }));
    if (arrived || !link_) return absl::OkStatus();
    if (!waiting) waiting.emplace(activity_, purpose, listLate);
    MW_RETURN_IF_ERROR(meanwhile());
  }
}

absl::Status ProcessGroup::exchange(std::vector<Message> messages, std::string_view purpose) {
  MW_RETURN_IF_ERROR(post(messages));
  return await(messages, purpose, [] { return absl::OkStatus(); });
}

absl::Status ProcessGroup::broadcast(int root, std::span<std::byte> bytes,
                                     std::string_view purpose) {
  if (!isFirst()) {
    return exchange({index_ == root ? sendTo(0, bytes) : receiveFrom(0, bytes)}, purpose);
  }
  if (root != 0) MW_RETURN_IF_ERROR(exchange({receiveFrom(root, bytes)}, purpose));
  std::vector<Message> messages;
  for (int peer = 1; peer < size_; ++peer) {
    if (peer != root) messages.push_back(sendTo(peer, bytes));
  }
  return exchange(std::move(messages), purpose);
}

absl::StatusOr<std::string> ProcessGroup::share(std::string text, std::string_view purpose) {
  uint64_t length = text.size();
  MW_RETURN_IF_ERROR(broadcast(0, bytesOf(length), purpose));
  text.resize(length);
  MW_RETURN_IF_ERROR(broadcast(0, bytesOf(text), purpose));
  return text;
}

absl::StatusOr<std::vector<std::string>> ProcessGroup::gather(std::string text,
                                                              std::string_view purpose) {
  if (!isFirst()) {
    uint64_t length = text.size();
    MW_RETURN_IF_ERROR(exchange({sendTo(0, bytesOf(length)), sendTo(0, bytesOf(text))}, purpose));
    return std::vector<std::string>();
  }
  std::vector<uint64_t> lengths(size_);
  std::vector<Message> messages;
  for (int peer = 1; peer < size_; ++peer) {
    messages.push_back(receiveFrom(peer, bytesOf(lengths[peer])));
  }
  MW_RETURN_IF_ERROR(exchange(messages, purpose));
  std::vector<std::string> texts(size_);
  texts[0] = std::move(text);
  for (Message& message : messages) {
    texts[message.peer].resize(lengths[message.peer]);
    message.bytes = bytesOf(texts[message.peer]);
  }
  MW_RETURN_IF_ERROR(exchange(std::move(messages), purpose));
  return texts;
}

absl::Status ProcessGroup::sendToFirst(int from, std::span<std::byte> bytes,
                                       std::string_view purpose) {
  if (from == 0 || (!isFirst() && index_ != from)) return absl::OkStatus();
  // The sender waits for its turn, so that the first process never has to buffer everyone's bytes.
  uint64_t turn = 0;
  if (isFirst()) return exchange({sendTo(from, bytesOf(turn)), receiveFrom(from, bytes)}, purpose);
  MW_RETURN_IF_ERROR(exchange({receiveFrom(0, bytesOf(turn))}, purpose));
  return exchange({sendTo(0, bytes)}, purpose);
}

absl::Status ProcessGroup::agree(const absl::Status& own, std::string_view purpose) {
  MW_ASSIGN_OR_RETURN(const std::vector<std::string> all, gather(encodeStatus(own), purpose));
  absl::Status first;
  if (const auto error = std::ranges::find_if_not(all, &std::string::empty); error != all.end()) {
    first = decodeStatus(*error);
    if (std::ranges::count(all, *error) < size_ && !namesItsOrigin(first)) {
      first = withPrefix(first,
                         absl::StrCat("rank ", error - all.begin(), " failed in ", purpose, ": "));
    }
  }
  MW_ASSIGN_OR_RETURN(const std::string text, share(encodeStatus(first), purpose));
  const absl::Status agreed = decodeStatus(text);
  if (!agreed.ok()) agreedFailure_ = agreed.message();
  return agreed;
}

absl::Status ProcessGroup::inThisRank(const absl::Status& failure) const {
  const bool isAgreed = !agreedFailure_.empty() && failure.message().ends_with(agreedFailure_);
  if (size_ == 1 || isAgreed || namesItsOrigin(failure)) return failure;
  return withPrefix(failure, absl::StrCat("rank ", index_, " failed: "));
}

absl::Status ProcessGroup::finish(const absl::Status& outcome) {
  if (!outcome.ok()) {
    abort(inThisRank(outcome));
    // The outcome may be a consequence of the first failure, or say more about it.
    const absl::Status first = failure_.status();
    return outcome.message().ends_with(first.message()) ? outcome : first;
  }
  MW_RETURN_IF_ERROR(agree(outcome, "the end of the run"));
  watch_.stop();
  const std::unique_lock lock = lockLink();
  return !link_ || std::exchange(linkIsSpent_, true) ? failure_.status() : link_->close();
}

}  // namespace meshwright
