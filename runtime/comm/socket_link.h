// A link over stream sockets between process 0 and each of the others.
#pragma once

#include <map>
#include <memory>

#include "runtime/comm/link.h"
#include "runtime/io/file.h"

namespace meshwright {

// Connected sockets, by the rank at the other end.
using PeerSockets = std::map<int, FileDescriptor>;

std::unique_ptr<Link> createSocketLink(PeerSockets sockets);

}  // namespace meshwright
