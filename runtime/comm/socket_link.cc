// Messages travel in short frames and are always read, awaited or not, so that the news of a
// failure is never stuck behind them.
#include "runtime/comm/socket_link.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <deque>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/comm/process_group.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

constexpr size_t kMostFrameBytes = 256 << 10;

struct FrameHeader {
  enum class Kind : uint32_t { kData, kFailure, kFarewell, kNews };
  Kind kind;
  uint32_t bytes;
};

class Connection {
 public:
  Connection(int peer, FileDescriptor socket) : peer_(peer), socket_(std::move(socket)) {}

  pollfd interest() const {
    const auto events = static_cast<short>(POLLIN | (hasOutput() ? POLLOUT : 0));
    return {.fd = hasEnded_ ? -1 : socket_.get(), .events = events};
  }
  bool hasOutput() const { return !hasEnded_ && (!output_.empty() || !sends_.empty()); }

  absl::Status post(Message& message) {
    message.pending = 1;
    (message.isSend ? sends_ : receives_).push_back({&message, message.bytes});
    return deliver();
  }

  void tell(std::string_view news) {
    if (output_.size() < 2 * kMostFrameBytes) queueFrame(FrameHeader::Kind::kNews, news);
  }
  std::string takeNews() { return std::exchange(news_, {}); }
  bool isBroken() const { return isBroken_; }

  // Takes the place of the messages that have not been sent.
  void queueLast(FrameHeader::Kind kind, std::string_view text) {
    sends_.clear();
    receives_.clear();
    queueFrame(kind, text.substr(0, kMostFrameBytes));
  }

  // A broken connection shows in read(), after the peer's last words.
  void write() {
    while (hasOutput()) {
      if (output_.empty()) {
        std::span<std::byte>& rest = sends_.front().rest;
        const size_t length = std::min(rest.size(), kMostFrameBytes);
        queueFrame(FrameHeader::Kind::kData, asText(rest.first(length)));
        rest = rest.subspan(length);
      }
      const ssize_t sent =
          send(socket_.get(), output_.data(), output_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
      if (sent < 0) return;
      output_.erase(0, sent);
      if (output_.empty() && !sends_.empty() && sends_.front().rest.empty()) finishFirst(sends_);
    }
  }

  absl::Status read(std::span<char> buffer) {
    const ssize_t received = recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (received < 0 && (errno == EAGAIN || errno == EINTR)) return absl::OkStatus();
    if (received <= 0) {
      hasEnded_ = isBroken_ = true;
      return absl::UnavailableError(absl::StrCat("the connection to rank ", peer_, " broke"));
    }
    input_.append(buffer.data(), received);
    MW_RETURN_IF_ERROR(parseFrames());
    return deliver();
  }

 private:
  struct Posted {
    Message* message;
    std::span<std::byte> rest;
  };

  static void finishFirst(std::deque<Posted>& queue) {
    queue.front().message->pending = 0;
    queue.pop_front();
  }

  absl::Status garbled() const {
    return absl::DataLossError(absl::StrCat(
        "rank ", peer_, " sent something unexpected; give all ranks the same program and options"));
  }

  void queueFrame(FrameHeader::Kind kind, std::string_view body) {
    const FrameHeader header{kind, static_cast<uint32_t>(body.size())};
    output_.append(asText(std::as_bytes(std::span(&header, 1)))).append(body);
  }

  absl::Status parseFrames() {
    std::string_view rest = input_;
    for (FrameHeader header{}; rest.size() >= sizeof header;) {
      std::memcpy(&header, rest.data(), sizeof header);
      if (header.bytes > kMostFrameBytes) return garbled();
      if (rest.size() < sizeof header + header.bytes) break;
      const std::string_view body = rest.substr(sizeof header, header.bytes);
      rest.remove_prefix(sizeof header + header.bytes);
      if (header.kind == FrameHeader::Kind::kData) {
        arrived_.emplace_back(body);
      } else if (header.kind == FrameHeader::Kind::kNews) {
        news_ = body;
      } else if (header.kind == FrameHeader::Kind::kFarewell) {
        hasEnded_ = true;
      } else {
        hasEnded_ = true;
        const absl::Status failure = decodeStatus(body);
        return header.kind == FrameHeader::Kind::kFailure && !failure.ok() ? failure : garbled();
      }
    }
    input_.erase(0, input_.size() - rest.size());
    return absl::OkStatus();
  }

  absl::Status deliver() {
    for (; !arrived_.empty() && !receives_.empty(); arrived_.pop_front()) {
      std::span<std::byte>& rest = receives_.front().rest;
      if (arrived_.front().size() != std::min(rest.size(), kMostFrameBytes)) return garbled();
      std::ranges::copy(asBytes(arrived_.front()), rest.begin());
      rest = rest.subspan(arrived_.front().size());
      if (rest.empty()) finishFirst(receives_);
    }
    return absl::OkStatus();
  }

  const int peer_;
  const FileDescriptor socket_;
  std::deque<Posted> sends_;
  std::deque<Posted> receives_;
  std::string output_;               // Frames that the socket has yet to take.
  std::string input_;                // The start of a frame.
  std::deque<std::string> arrived_;  // Data that no receive has taken.
  std::string news_;
  bool hasEnded_ = false;
  bool isBroken_ = false;
};

class SocketLink final : public Link {
 public:
  explicit SocketLink(PeerSockets sockets) : buffer_(kMostFrameBytes) {
    for (auto& [peer, socket] : sockets) connections_.try_emplace(peer, peer, std::move(socket));
  }

  int tagCount() const override { return 1; }

  absl::Status post(Message& message) override {
    return connections_.at(message.peer).post(message);
  }

  absl::Status progress() override {
    watch(0);
    absl::Status status;
    for (size_t index = 0; auto& [peer, connection] : connections_) {
      const int events = watched_[index++].revents;
      if ((events & POLLOUT) != 0) connection.write();
      if ((events & ~POLLOUT) == 0) continue;
      const absl::Status read = connection.read(buffer_);
      if (status.ok() && connection.isBroken()) deadPeer_ = peer;
      status.Update(read);
    }
    return status;
  }

  void idle(Clock::duration) override { watch(kLongestSleepMilliseconds); }

  bool noticesDeaths() const override { return true; }
  std::optional<int> deadPeer() const override { return deadPeer_; }

  void tell(int peer, std::string_view news) override { connections_.at(peer).tell(news); }

  absl::Status hear(absl::FunctionRef<void(int, std::string_view)> listener) override {
    MW_RETURN_IF_ERROR(progress());
    for (auto& [peer, connection] : connections_) {
      if (const std::string news = connection.takeNews(); !news.empty()) listener(peer, news);
    }
    return absl::OkStatus();
  }

  void announce(const absl::Status& failure) override {
    sendLast(FrameHeader::Kind::kFailure, encodeStatus(failure));
  }

  absl::Status close() override {
    sendLast(FrameHeader::Kind::kFarewell, "");
    return absl::OkStatus();
  }

 private:
  static constexpr int kLongestSleepMilliseconds = 10;

  void watch(int milliseconds) {
    watched_.clear();
    for (const auto& [peer, connection] : connections_) watched_.push_back(connection.interest());
    poll(watched_.data(), watched_.size(), milliseconds);
  }

  void sendLast(FrameHeader::Kind kind, std::string_view text) {
    for (auto& [peer, connection] : connections_) connection.queueLast(kind, text);
    const auto hasOutput = [](const auto& entry) { return entry.second.hasOutput(); };
    const Clock::time_point end = Clock::now() + std::chrono::seconds(1);
    while (std::ranges::any_of(connections_, hasOutput) && Clock::now() < end) {
      watch(kLongestSleepMilliseconds);
      progress().IgnoreError();
    }
  }

  std::map<int, Connection> connections_;
  std::vector<pollfd> watched_;  // In the order of the connections.
  std::vector<char> buffer_;
  std::optional<int> deadPeer_;
};

}  // namespace

std::unique_ptr<Link> createSocketLink(PeerSockets sockets) {
  return std::make_unique<SocketLink>(std::move(sockets));
}

}  // namespace meshwright
