#include "tests/emulator/nccl/group.h"

#include <algorithm>
#include <map>
#include <thread>
#include <utility>
#include <vector>

#include "tests/emulator/core/call.h"
#include "tests/emulator/nccl/elements.h"

namespace meshwright::emulator {
namespace {

struct Group {
  int depth = 0;
  std::vector<Request> requests;
  std::shared_ptr<Stream> stream;
  std::vector<std::pair<std::shared_ptr<Communicator>, Pending>> calls;
};

std::map<std::thread::id, Group>& groups() { return immortal<std::map<std::thread::id, Group>>(); }

Group& ownGroup() { return groups()[std::this_thread::get_id()]; }

bool overlap(Range a, Range b) { return std::max(a.begin, b.begin) < std::min(a.end, b.end); }

void requireIndependent(const std::vector<Request>& requests) {
  for (const Request& writer : requests) {
    for (const Request& other : requests) {
      if (&writer != &other && (overlap(writer.destination, other.source) ||
                                overlap(writer.destination, other.destination))) {
        violation("race: ", describe(writer.signature), " writes memory that ",
                  describe(other.signature), " uses in the same group");
      }
    }
  }
}

// A connection is made at its first use, and needs the host of the other end to ask for it too.
struct Connection {
  const Communicator* communicator;
  Kind kind;
  int peer;

  void request() const {
    Member& self = communicator->self();
    if (kind == Kind::kSend) {
      self.sendsTo |= uint64_t{1} << peer;
    } else if (kind == Kind::kReceive) {
      self.receivesFrom |= uint64_t{1} << peer;
    } else {
      self.usesCollectives = true;
    }
  }

  bool isMade() const {
    const Member* members = communicator->room().members;
    if (kind == Kind::kSend) return members[peer].receivesFrom >> communicator->rank & 1;
    if (kind == Kind::kReceive) return members[peer].sendsTo >> communicator->rank & 1;
    return std::all_of(members, members + communicator->size,
                       [](const Member& member) { return member.usesCollectives.load(); });
  }
};

// Queues the requests, and adds a call in progress for each of their communicators.
void launchRequests(Group& group) {
  require(group.calls.empty(), "a group cannot both communicate and manage communicators");
  requireIndependent(group.requests);
  std::vector<Connection> connections;
  std::vector<std::shared_ptr<Communicator>> communicators;
  for (Request& request : group.requests) {
    request.signature.isCaptured = group.stream->isCapturing();
    connections.push_back({request.communicator.get(), request.signature.kind, request.peer});
    connections.back().request();
    if (!std::ranges::count(communicators, request.communicator)) {
      communicators.push_back(request.communicator);
    }
  }
  const std::string awaited =
      "its peers to connect for their first " + describe(group.requests.front().signature);
  const auto hold = group.stream->enqueueSoon(exchangeWork(std::move(group.requests)));
  for (const auto& communicator : communicators) {
    std::vector<Connection> own;
    std::ranges::copy_if(connections, std::back_inserter(own), [&](const Connection& connection) {
      return connection.communicator == communicator.get();
    });
    const auto poll = [own, hold] {
      return std::ranges::all_of(own, &Connection::isMade) ? ncclSuccess : ncclInProgress;
    };
    group.calls.emplace_back(communicator, Pending{awaited, poll});
  }
}

}  // namespace

void openGroup() { ++ownGroup().depth; }

ncclResult_t closeGroup() {
  require(ownGroup().depth > 0, "no group is open on this thread");
  if (--ownGroup().depth > 0) return ncclSuccess;
  Group group = std::move(groups().extract(std::this_thread::get_id()).mapped());
  if (!group.requests.empty()) launchRequests(group);
  ncclResult_t result = ncclSuccess;
  for (auto& [communicator, call] : group.calls) {
    require(communicator->isBlocking == group.calls.front().first->isBlocking,
            "the group has both blocking and non-blocking communicators");
    const ncclResult_t own = communicator->start(std::move(call));
    if (result == ncclSuccess) result = own;
  }
  return result;
}

ncclResult_t addToGroup(Request request, std::shared_ptr<Stream> stream) {
  openGroup();
  Group& group = ownGroup();
  require(!group.stream || group.stream == stream, "a group on several streams is not emulated");
  group.stream = std::move(stream);
  group.requests.push_back(std::move(request));
  return closeGroup();
}

ncclResult_t addToGroup(std::shared_ptr<Communicator> communicator, Pending call) {
  openGroup();
  ownGroup().calls.emplace_back(std::move(communicator), std::move(call));
  return closeGroup();
}

}  // namespace meshwright::emulator
