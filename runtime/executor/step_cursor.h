// Where a rank is within its steps, for another thread to see. Moving it takes no lock.
#pragma once

#include <atomic>
#include <cstdint>

#include "runtime/comm/activity.h"
#include "runtime/program/instruction.h"

namespace meshwright {

class StepCursor {
 public:
  enum class Phase : uint8_t { kReading, kRunning, kReporting };

  StepCursor(const program::Program& program, Activity& activity)
      : program_(program), activity_(activity) {}

  void setStep(int64_t step) { step_.store(step, std::memory_order_relaxed); }
  void enter(Phase phase) {
    phase_.store(phase, std::memory_order_relaxed);
    moveTo(nullptr);
  }
  // With null, the device has all of the step.
  void moveTo(const program::Instruction* instruction) {
    instruction_.store(instruction, std::memory_order_relaxed);
    activity_.advance();
  }

  // "matmul NT 8x8x8 at model.mlir:7:3".
  std::string describe(const program::Instruction& instruction) const {
    return absl::StrCat(instruction.has_start() ? "the " : "",
                        instructionName(program_, instruction),
                        atLocation(program_, instruction.location()));
  }

  // Refines an Activity::Scope.
  void operator()(Sighting& seen) const {
    const Phase phase = phase_;
    const program::Instruction* instruction = instruction_;
    seen.step = step_;
    seen.usesFile = phase == Phase::kReading;
    if (phase == Phase::kRunning) {
      seen.operation = instruction ? describe(*instruction) : "its device's computation";
    } else {
      seen.operation = phase == Phase::kReading ? "reading the data" : "reporting the metrics";
    }
  }

 private:
  const program::Program& program_;
  Activity& activity_;
  std::atomic<int64_t> step_ = 0;
  std::atomic<Phase> phase_ = Phase::kReading;
  std::atomic<const program::Instruction*> instruction_ = nullptr;
};

}  // namespace meshwright
