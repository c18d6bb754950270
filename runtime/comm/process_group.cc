// Everything passes through the first process, so that each other one needs a single connection.
#include "runtime/comm/process_group.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/str_join.h"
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

}  // namespace

std::string formatRanks(std::span<const int> ranks) {
  constexpr size_t kMostShown = 16;
  const auto shown = ranks.first(std::min(ranks.size(), kMostShown));
  std::string text =
      absl::StrCat(ranks.size() > 1 ? "ranks " : "rank ", absl::StrJoin(shown, ", "));
  if (ranks.size() > kMostShown)
    absl::StrAppend(&text, " and ", ranks.size() - kMostShown, " more");
  return text;
}

absl::Status timeoutError(int rank, std::span<const int> late, Clock::duration timeout,
                          std::string_view operation) {
  return absl::DeadlineExceededError(absl::StrCat(
      "rank ", rank, " waited ", std::chrono::duration<double>(timeout).count(), " s for ",
      formatRanks(late), " in ", operation, "; if the ranks are only slow, raise the timeout"));
}

std::string encodeStatus(const absl::Status& status) {
  if (status.ok()) return "";
  return absl::StrCat(std::string(1, static_cast<char>(status.code())), status.message());
}

absl::Status decodeStatus(std::string_view bytes) {
  if (bytes.empty()) return absl::OkStatus();
  return {static_cast<absl::StatusCode>(bytes.front()), bytes.substr(1)};
}

absl::Status ProcessGroup::useLink(absl::FunctionRef<absl::Status(Link&)> use) {
  const std::lock_guard lock(linkMutex_);
  if (!link_ || linkIsSpent_) return failure_.status();
  if (!failure_.isSet()) failure_.record(use(*link_));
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
  const std::lock_guard lock(linkMutex_);
  return std::ranges::none_of(messages, isPending);
}

absl::Status ProcessGroup::await(std::span<const Message> messages, std::string_view purpose,
                                 absl::FunctionRef<absl::Status()> meanwhile) {
  Clock::duration waited{};
  Clock::time_point previous = Clock::now();
  for (bool isFirstLook = true;; isFirstLook = false) {
    bool arrived = false;
    MW_RETURN_IF_ERROR(useLink([&](Link& link) -> absl::Status {
      if (!isFirstLook && std::ranges::any_of(messages, isPending)) link.idle(waited);
      MW_RETURN_IF_ERROR(link.progress());
      arrived = std::ranges::none_of(messages, isPending);
      if (arrived || !timeout_ || waited < *timeout_) return absl::OkStatus();
      return timeoutError(index_, latePeers(messages), *timeout_, purpose);
    }));
    if (arrived || !link_) return absl::OkStatus();
    MW_RETURN_IF_ERROR(meanwhile());
    // A longer gap was no wait for a peer: this process was suspended.
    constexpr Clock::duration kLongestGap = std::chrono::milliseconds(250);
    const Clock::time_point now = Clock::now();
    waited += std::min(now - std::exchange(previous, now), kLongestGap);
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
  const auto error = std::ranges::find_if_not(all, &std::string::empty);
  MW_ASSIGN_OR_RETURN(const std::string agreed, share(error == all.end() ? "" : *error, purpose));
  return decodeStatus(agreed);
}

absl::Status ProcessGroup::inThisRank(const absl::Status& failure) const {
  return withPrefix(failure, absl::StrCat("rank ", index_, " failed: "));
}

absl::Status ProcessGroup::finish(const absl::Status& outcome) {
  if (!outcome.ok()) {
    abort(inThisRank(outcome));
    return outcome;
  }
  MW_RETURN_IF_ERROR(agree(outcome, "the end of the run"));
  const std::lock_guard lock(linkMutex_);
  return !link_ || std::exchange(linkIsSpent_, true) ? failure_.status() : link_->close();
}

}  // namespace meshwright
