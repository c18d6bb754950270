// The sockets at a meeting place: TCP, or on one machine a Unix socket that has no file.
#pragma once

#include <sys/socket.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/io/file.h"
#include "runtime/launch/launcher.h"

namespace meshwright {

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t length = 0;
  std::string text;  // For messages.

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
};

// Tells runs apart. It is no secret.
uint64_t runToken(const MeetingPlace& place);

// At least one.
absl::StatusOr<std::vector<SocketAddress>> resolve(const MeetingPlace& place);

// Does not block, and is closed by exec.
FileDescriptor openSocket(const SocketAddress& address);

// Sets up a connected socket. False if it is local and the other end is another user's.
bool adopt(const FileDescriptor& socket, const SocketAddress& address);

// Raises the limit on open files so that `count` more fit, if it may.
void makeRoomForSockets(int count);

}  // namespace meshwright
