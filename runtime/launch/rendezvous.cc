#include "runtime/launch/rendezvous.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <deque>
#include <thread>

#include "runtime/comm/process_group.h"
#include "runtime/launch/socket_address.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

using namespace std::chrono_literals;

// Each end sends one. Rank 0 answers only those that it accepts.
struct Greeting {
  std::array<char, 16> protocol = {"Meshwright 1"};
  uint64_t run = 0;
  int32_t worldSize = 0;
  int32_t rank = 0;

  bool isOfRun(const Greeting& own) const {
    return protocol == own.protocol && run == own.run && worldSize == own.worldSize;
  }
};

// A connection whose other end has yet to say who it is.
struct Stranger {
  // False if it has hung up.
  bool listen() {
    const ssize_t count = recv(socket.get(), reinterpret_cast<char*>(&greeting) + received,
                               sizeof greeting - received, 0);
    if (count > 0) received += count;
    return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
  }
  bool hasGreeted() const { return received == sizeof greeting; }

  FileDescriptor socket;
  Greeting greeting;
  size_t received = 0;
};

bool greet(const FileDescriptor& socket, const Greeting& own) {
  return send(socket.get(), &own, sizeof own, MSG_NOSIGNAL) == sizeof own;
}

bool awaitEvent(const FileDescriptor& socket, short event, std::chrono::milliseconds limit) {
  pollfd watched{.fd = socket.get(), .events = event};
  return poll(&watched, 1, static_cast<int>(limit.count())) > 0;
}

class Rendezvous {
 public:
  Rendezvous(const Greeting& own, std::optional<Clock::duration> timeout)
      : own_(own), timeout_(timeout) {}

  absl::StatusOr<PeerSockets> host(std::span<const SocketAddress> addresses) {
    makeRoomForSockets(own_.worldSize + kSpareConnections);
    std::string error;
    for (const SocketAddress& address : addresses) {
      const FileDescriptor listener = openSocket(address);
      const int on = 1;
      setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
      if (bind(listener.get(), address.get(), address.length) == 0 &&
          listen(listener.get(), SOMAXCONN) == 0) {
        return admitAll(listener, address);
      }
      // At another address the ranks might still reach whatever holds this one.
      const bool isTaken = errno == EADDRINUSE;
      error = std::strerror(errno);
      error = absl::StrCat(address.text, ": ", error);
      if (isTaken) break;
    }
    return absl::UnavailableError(
        absl::StrCat("rank 0 cannot listen on ", error, "; set MASTER_ADDR to an address of its ",
                     "machine and MESHWRIGHT_PORT to a free port, for all ranks"));
  }

  absl::StatusOr<PeerSockets> visit(std::span<const SocketAddress> addresses) {
    for (size_t attempt = 0; !isLate(); ++attempt) {
      const SocketAddress& address = addresses[attempt % addresses.size()];
      Stranger host{connectTo(address)};
      if (!host.socket.isOpen()) {
        std::this_thread::sleep_for(std::min<Clock::duration>(2ms * (attempt + 1), 500ms));
        continue;
      }
      bool isThere = adopt(host.socket, address) && greet(host.socket, own_);
      while (isThere && !host.hasGreeted() && !isLate()) {
        if (awaitEvent(host.socket, POLLIN, kTick)) isThere = host.listen();
      }
      const bool isOurs = host.hasGreeted() && host.greeting.isOfRun(own_);
      // TCP can connect a socket to itself, when nothing listens on an ephemeral port.
      if (isOurs ? host.greeting.rank != 0 : isLate()) continue;
      if (!isOurs) {
        return absl::FailedPreconditionError(absl::StrCat(
            "rank ", own_.rank, " was turned away at ", address.text,
            ", which is another run's or ",
            "has that rank already; give each run its own MESHWRIGHT_PORT, and each rank once"));
      }
      PeerSockets sockets;
      sockets[0] = std::move(host.socket);
      return sockets;
    }
    return timeoutError(own_.rank, std::array{0}, *timeout_, meetingAt(addresses.front()));
  }

 private:
  static constexpr std::chrono::milliseconds kTick = 20ms;
  static constexpr int kSpareConnections = 64;

  static std::string meetingAt(const SocketAddress& address) {
    return absl::StrCat("the meeting at ", address.text);
  }

  bool isLate() const { return timeout_ && Clock::now() - begin_ >= *timeout_; }

  // Closed if nothing answers in a few seconds.
  FileDescriptor connectTo(const SocketAddress& address) const {
    FileDescriptor socket = openSocket(address);
    if (connect(socket.get(), address.get(), address.length) == 0) return socket;
    if (errno != EINPROGRESS) return FileDescriptor();
    for (const auto end = Clock::now() + 5s; !awaitEvent(socket, POLLOUT, kTick);) {
      if (isLate() || Clock::now() > end) return FileDescriptor();
    }
    int error = 0;
    socklen_t length = sizeof error;
    getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &length);
    return error == 0 ? std::move(socket) : FileDescriptor();
  }

  absl::StatusOr<PeerSockets> admitAll(const FileDescriptor& listener,
                                       const SocketAddress& address) {
    PeerSockets peers;
    std::deque<Stranger> strangers;
    while (std::ssize(peers) + 1 < own_.worldSize) {
      if (isLate()) return giveUp(std::move(peers), address);
      std::vector<pollfd> watched = {{.fd = listener.get(), .events = POLLIN}};
      for (const Stranger& stranger : strangers) watched.push_back({stranger.socket.get(), POLLIN});
      poll(watched.data(), watched.size(), kTick.count());
      for (size_t index = 1; Stranger& stranger : strangers) {
        if (watched[index++].revents != 0) hearOut(stranger, peers);
      }
      std::erase_if(strangers, [](const Stranger& stranger) { return !stranger.socket.isOpen(); });

      FileDescriptor socket(
          accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (!socket.isOpen() && (errno == EMFILE || errno == ENFILE)) {
        return absl::ResourceExhaustedError(absl::StrCat("rank 0 cannot open ", own_.worldSize,
                                                         " sockets; raise the limit (ulimit -n)"));
      }
      if (socket.isOpen() && adopt(socket, address)) strangers.push_back({std::move(socket)});
      // Connections that say nothing cannot crowd out the ranks.
      if (std::ssize(strangers) + std::ssize(peers) > own_.worldSize + kSpareConnections) {
        strangers.pop_front();
      }
    }
    return peers;
  }

  // Takes the socket from `stranger` once it is known to be a peer or not.
  void hearOut(Stranger& stranger, PeerSockets& peers) const {
    if (stranger.listen() && !stranger.hasGreeted()) return;
    FileDescriptor socket = std::exchange(stranger.socket, FileDescriptor());
    const int rank = stranger.greeting.rank;
    if (stranger.hasGreeted() && stranger.greeting.isOfRun(own_) && rank > 0 &&
        rank < own_.worldSize && !peers.contains(rank) && greet(socket, own_)) {
      peers[rank] = std::move(socket);
    }
  }

  absl::Status giveUp(PeerSockets peers, const SocketAddress& address) const {
    std::vector<int> missing;
    for (int rank = 1; rank < own_.worldSize; ++rank) {
      if (!peers.contains(rank)) missing.push_back(rank);
    }
    const absl::Status failure = timeoutError(0, missing, *timeout_, meetingAt(address));
    createSocketLink(std::move(peers))->announce(failure);
    return failure;
  }

  const Greeting own_;
  const std::optional<Clock::duration> timeout_;
  const Clock::time_point begin_ = Clock::now();
};

}  // namespace

absl::StatusOr<PeerSockets> meet(const Launch& launch, const MeetingPlace& place,
                                 std::optional<Clock::duration> timeout) {
  Rendezvous rendezvous(
      {.run = runToken(place), .worldSize = launch.worldSize, .rank = launch.rank}, timeout);
  MW_ASSIGN_OR_RETURN(const std::vector<SocketAddress> addresses, resolve(place));
  return launch.rank == 0 ? rendezvous.host(addresses) : rendezvous.visit(addresses);
}

}  // namespace meshwright
