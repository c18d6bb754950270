// How ranks exchange data.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/device/device.h"
#include "runtime/program/program.pb.h"

namespace meshwright {

class Activity;

// One member's side of a collective. The fields mean what they do in program::Start.
struct Collective {
  program::Start::Kind kind = program::Start::KIND_UNSPECIFIED;
  std::vector<int> members;  // Ranks, in member order.
  program::DataType type = program::DATA_TYPE_UNSPECIFIED;
  program::Start::Reduction reduction = program::Start::SUM;
  std::vector<int64_t> counts;
  std::vector<program::Piece> pieces;
  DeviceAddress source = nullptr;
  DeviceAddress destination = nullptr;
  std::string description;  // For messages: "the all-reduce at model.mlir:7:3".
};

// Communication on fixed buffers, set up once and then started and waited for in turn, any number
// of times. Both calls take their place in the device's queue, so neither need block the host. A
// transfer does not outlive its communicator.
class Transfer {
 public:
  virtual ~Transfer() = default;

  // The transfer may use its buffers once the work queued so far is done. Does not wait for peers,
  // except to connect at first use. A group's members start its transfers in the same order.
  virtual absl::Status start() = 0;
  // Work queued from now on sees the result, and may overwrite the source. This needs the other
  // members to have started the transfer, but not to wait for it. Every member of a reduction gets
  // the same bits, and gets them again in the next run.
  virtual absl::Status wait() = 0;
};

// One rank's end of a transport. One thread at a time uses it.
class Communicator {
 public:
  virtual ~Communicator() = default;

  // The n-th collective that a member prepares for a group is matched with the n-th of the others.
  // May block until they have prepared it.
  virtual absl::StatusOr<std::unique_ptr<Transfer>> prepare(const Collective& collective) = 0;
  // An error if a transfer has failed or timed out, or the transport was aborted. Does not block.
  virtual absl::Status poll() = 0;
};

// This process's link to all the ranks of a run. It outlives its communicators.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual int worldSize() const = 0;
  // The ranks that run in this process, ascending: all of them, or one under a launcher.
  virtual std::vector<int> localRanks() const = 0;
  // What a local rank is doing. The transport's timeout goes by it.
  virtual Activity& activityOf(int rank) = 0;
  // Called once for each local rank, from that rank's thread. May block until all ranks call it.
  virtual absl::StatusOr<std::unique_ptr<Communicator>> connect(int rank, Device& device) = 0;
  // Copies host memory from the process that runs `root` to the others, between steps. Every
  // process makes the same calls.
  virtual absl::Status broadcast(int root, std::span<std::byte> bytes) = 0;
  // Makes every rank's present and future waits fail, with the first `reason` given. Any thread may
  // call it.
  virtual void abort(const absl::Status& reason) = 0;
  // An error once any process has aborted or died. Does not block, and any thread may call it.
  virtual absl::Status poll() = 0;
};

}  // namespace meshwright
