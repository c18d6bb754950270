#include "runtime/launch/socket_address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>

#include "absl/crc/crc32c.h"
#include "runtime/support/errors.h"

namespace meshwright {
namespace {

SocketAddress localAddress(const MeetingPlace& place) {
  const std::string name = absl::StrCat("meshwright-", getuid(), "-", absl::Hex(runToken(place)));
  // A leading zero byte puts it in the abstract namespace, where it goes with its process.
  sockaddr_un local{.sun_family = AF_UNIX};
  name.copy(local.sun_path + 1, sizeof local.sun_path - 1);
  SocketAddress address{
      .length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size()),
      .text = absl::StrCat("the local socket @", name)};
  std::memcpy(&address.storage, &local, sizeof local);
  return address;
}

}  // namespace

uint64_t runToken(const MeetingPlace& place) {
  return uint64_t{place.run.size()} << 32 | static_cast<uint32_t>(absl::ComputeCrc32c(place.run));
}

absl::StatusOr<std::vector<SocketAddress>> resolve(const MeetingPlace& place) {
  if (place.host.empty()) return std::vector{localAddress(place)};
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(place.host.c_str(), absl::StrCat(place.port).c_str(), &hints, &found)) {
    return invalidInput("cannot find the machine '", place.host, "': ", gai_strerror(error),
                        "; set MASTER_ADDR to the address of rank 0's machine");
  }
  std::vector<SocketAddress> addresses;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    std::array<char, NI_MAXHOST> numeric{};
    getnameinfo(entry->ai_addr, entry->ai_addrlen, numeric.data(), numeric.size(), nullptr, 0,
                NI_NUMERICHOST);
    SocketAddress& address = addresses.emplace_back();
    std::memcpy(&address.storage, entry->ai_addr, entry->ai_addrlen);
    address.length = entry->ai_addrlen;
    address.text = absl::StrCat(numeric.data(), " port ", place.port);
  }
  freeaddrinfo(found);
  return addresses;
}

FileDescriptor openSocket(const SocketAddress& address) {
  return FileDescriptor(
      socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

bool adopt(const FileDescriptor& socket, const SocketAddress& address) {
  if (address.storage.ss_family == AF_UNIX) {
    ucred peer{};
    socklen_t length = sizeof peer;
    return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
           peer.uid == geteuid();
  }
  const int on = 1;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return true;
}

void makeRoomForSockets(int count) {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= limit.rlim_max) return;
  limit.rlim_cur = std::min<rlim_t>(limit.rlim_cur + count, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace meshwright
