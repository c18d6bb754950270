// Carries bytes between the processes of a run: what sockets and MPI have in common.
#pragma once

#include <cstddef>
#include <span>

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
  virtual ~Link() = default;

  // Tags count from 0. With one tag, a link joins only process 0 with each of the others.
  virtual int tagCount() const = 0;

  // `message` is not empty.
  virtual absl::Status post(Message& message) = 0;
  // Moves what can be moved now. An error if a peer has announced one, or has died.
  virtual absl::Status progress() = 0;
  // Returns when progress may be possible, after a wait that has lasted for `waited` so far.
  virtual void idle(Clock::duration waited) = 0;

  // Tells process 0 of a failure, or from there all others. Gives up after a second.
  virtual void announce(const absl::Status& failure) = 0;
  // Leaves a run in which every process does so.
  virtual absl::Status close() = 0;
};

}  // namespace meshwright
