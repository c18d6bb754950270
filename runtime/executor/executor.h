// Runs one rank of a program, on any device and communicator.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/executor/dataset.h"
#include "runtime/executor/sequence.h"
#include "runtime/executor/step_times.h"
#include "runtime/program/pieces.h"

namespace meshwright {

// A program that changes no state runs its eval schedule for both.
enum class StepKind : uint8_t { kTrain, kEval };

// With either, the rank waits for the device after each instruction, in order to time it.
struct Timing {
  bool trace = false;
  bool profile = false;

  bool isOn() const { return trace || profile; }
};

// Tensors are named by their index in Program.tensors.
class Executor {
 public:
  // What a rank knows once a step has run.
  struct Outcome {
    std::span<const double> metrics;  // Of metricTensors(). Valid until the next step finishes.
    absl::Status indexError;
  };

  // Loads the rank and its constants. All state starts as zeros.
  static absl::StatusOr<std::unique_ptr<Executor>> create(const RankContext& context,
                                                          Timing timing);

  int rank() const { return context_.rank; }
  Activity& activity() const { return context_.activity; }
  StepCursor& cursor() { return cursor_; }

  Portion portionOf(int tensor) const;
  // Gives up some state's values until they are written again. A CPU gets their pages back.
  void discard(int tensor);
  // Sets the rank's portion of a tensor from `pieces`, which cover it.
  absl::Status write(int tensor, std::span<const TensorPiece> pieces);
  // Sets it to the initial values that `described` generates.
  absl::Status generate(int tensor, const program::Tensor& described);
  // Gets elements of the rank's portion of a tensor, which is not empty, from the `first` on.
  absl::Status read(int tensor, std::span<std::byte> destination, int64_t first = 0);

  // Queues a step, with the rank's part of its batch. At most stepsInFlight() may be unfinished.
  absl::Status enqueueStep(StepKind kind, const Dataset& data, int64_t position);
  // Waits for the oldest unfinished step.
  absl::StatusOr<Outcome> finishStep();
  int stepsInFlight() const { return static_cast<int>(readbacks_.size()); }

  // The metrics that this rank is the first of its mesh to hold.
  std::span<const int> metricTensors() const { return metricTensors_; }
  std::span<const TraceEvent> traceEvents() const { return traceEvents_; }
  const StepTimes& stepTimes() const { return stepTimes_; }

 private:
  // A rank's part of an input, or one run of it.
  struct Input {
    int tensor;
    DeviceAddress address;
    size_t bytes;
    std::vector<ElementRun> runs;  // From a whole batch to the rank's part.
    // In the train and the eval schedule, if operations may read the input straight from the data.
    std::array<std::optional<std::vector<Sequence::Reader>>, 2> readers;
  };

  // The host's copy of what a step leaves to be looked at.
  struct Readback {
    std::vector<std::array<std::byte, sizeof(double)>> metrics;
    std::vector<std::array<int64_t, 2>> indexChecks;
    Device::Fence fence{};
  };

  Executor(const RankContext& context, Timing timing)
      : context_(context), timing_(timing), cursor_(context.program, context.activity) {}

  absl::Status load();
  absl::Status uploadConstants();
  void placeTensors();
  absl::Status fill(int tensor,
                    absl::FunctionRef<void(const Portion&, std::span<std::byte>)> produce);
  void addInput(int index);
  void findDirectReaders();
  absl::Status provideInputs(bool trains, const Dataset& data, int64_t position);
  absl::Status runTimed(bool trains, const Dataset& data, int64_t position);
  absl::Status enqueueReadback(Readback& readback);
  absl::Status await(Device::Fence fence);
  absl::Status drain();
  absl::Status findIndexError(const Readback& readback) const;

  const RankContext context_;
  const Timing timing_;
  StepCursor cursor_;
  TaskOperations operations_;
  DeviceAddress arena_ = nullptr;
  Sequence train_;
  Sequence eval_;
  std::vector<DeviceAddress> addresses_;  // By tensor; null if the rank has no place for it.
  std::vector<Input> inputs_;
  std::vector<int> metricTensors_;
  std::vector<double> metricValues_;
  std::vector<Readback> readbacks_;  // A ring, with one for each step in flight.
  int64_t stagedBytes_ = 0;          // Of state, uploaded since the queue was last drained.
  uint64_t stepsQueued_ = 0;
  uint64_t stepsFinished_ = 0;
  std::vector<TraceEvent> traceEvents_;
  StepTimes stepTimes_;
};

}  // namespace meshwright
