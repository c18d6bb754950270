// A schedule with every index and address resolved, so that running it only makes calls.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/comm/communicator.h"
#include "runtime/device/device.h"
#include "runtime/executor/step_cursor.h"
#include "runtime/executor/trace.h"

namespace meshwright {

// By task and instruction; null for a Start and a Wait. All calls of a task share them.
using TaskOperations = std::vector<std::vector<std::unique_ptr<DeviceOperation>>>;

// One rank of a valid program, and what it runs on.
struct RankContext {
  const program::Program& program;
  const program::RankClass& rankClass;
  int rank;
  Device& device;
  Communicator& communicator;
  Activity& activity;
};

absl::StatusOr<TaskOperations> prepareTasks(const RankContext& context);

class Sequence {
 public:
  static absl::StatusOr<Sequence> resolve(const RankContext& context,
                                          const program::Schedule& schedule,
                                          const TaskOperations& operations, DeviceAddress arena);

  absl::Status enqueue(StepCursor& cursor) const;
  // Calls `drain`, which waits for the device, after each instruction, in order to time it.
  absl::Status enqueueTimed(StepCursor& cursor, absl::FunctionRef<absl::Status()> drain,
                            absl::FunctionRef<void(const TraceEvent&)> record) const;

  // An operation's operand, and how many bytes into some memory it starts.
  struct Reader {
    size_t operand;
    size_t offset;
  };
  // Those that lie in `memory`; nothing if a transfer uses it too, or a library writes it.
  std::optional<std::vector<Reader>> readersOf(std::span<std::byte> memory) const;
  // Has them read the same bytes from `memory` from now on.
  void redirect(std::span<const Reader> readers, const std::byte* memory);

 private:
  // An operation, or else the start of a transfer or the wait for it.
  struct Action {
    DeviceOperation* operation = nullptr;
    size_t firstOperand = 0;
    Transfer* transfer = nullptr;
    bool isWait = false;
    bool beginsCall = false;
    const program::TaskCall* call = nullptr;
    const program::Instruction* instruction = nullptr;  // For a wait, its Start.
  };

  absl::Status perform(const Action& action, StepCursor& cursor) const;

  DeviceAddress arena_ = nullptr;
  std::vector<Action> actions_;
  std::vector<void*> operands_;
  std::vector<std::unique_ptr<Transfer>> transfers_;
};

}  // namespace meshwright
