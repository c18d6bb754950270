// Carries bytes between the processes of a run: what sockets and MPI have in common.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "runtime/support/wait_point.h"

namespace meshwright {

// Between two processes, the messages of one tag are matched in order, and have equal sizes.
struct Message {
  bool isSend = false;
  int peer = 0;
  int tag = 0;
  std::span<std::byte> bytes;
  int pending = 0;  // Above 0 from when it is posted until its bytes may be used again.
};

// One thread at a time uses a link, and only during its calls does it touch a message.
class Link {
 public:
  static constexpr size_t kMostNewsBytes = 504;

  virtual ~Link() = default;

  // Tags count from 0. With one tag, a link joins only process 0 with each of the others.
  virtual int tagCount() const = 0;

  // `message` is not empty.
  virtual absl::Status post(Message& message) = 0;
  // Moves what can be moved now. An error if a peer has announced one, or has died.
  virtual absl::Status progress() = 0;
  // Returns when progress may be possible, after a wait that has lasted for `waited` so far.
  virtual void idle(Clock::duration waited) = 0;

  // Whether progress() fails when a peer has died, and after that failure, which one it was.
  virtual bool noticesDeaths() const { return false; }
  virtual std::optional<int> deadPeer() const { return std::nullopt; }
  // For a link that does not notice: announce() is not to wait for that peer.
  virtual void noteDeath(int peer) {}

  // News goes between process 0 and another, beside the messages, and is not empty. It is dropped
  // while earlier news has yet to leave.
  virtual void tell(int peer, std::string_view news) = 0;
  // Makes progress, and passes on the news that has come: at least each peer's latest.
  virtual absl::Status hear(absl::FunctionRef<void(int peer, std::string_view news)> listener) = 0;

  // Tells process 0 of a failure, or from there all others. Gives up after a second.
  virtual void announce(const absl::Status& failure) = 0;
  // Leaves a run in which every process does so.
  virtual absl::Status close() = 0;
};

}  // namespace meshwright
