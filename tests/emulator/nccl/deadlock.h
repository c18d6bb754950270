// Finds ranks whose NCCL operations wait for each other in a circle, across communicators.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "tests/emulator/core/context.h"
#include "tests/emulator/nccl/shared_memory.h"

namespace meshwright::emulator {

// Names the board on which a device tells the others what it is stuck in.
SharedMemory::Key boardOf(Ordinal device);

// Watches over the one operation that a device runs at a time.
class DeadlockWatch {
 public:
  explicit DeadlockWatch(Ordinal device) : device_(device) {}
  ~DeadlockWatch() { moved(); }
  DeadlockWatch(const DeadlockWatch&) = delete;
  DeadlockWatch& operator=(const DeadlockWatch&) = delete;

  void moved();
  // After a try that got nothing done. The operation needs each of the `awaited` devices to move.
  void stayed(const std::string& description, const std::vector<SharedMemory::Key>& awaited);

  struct Sighting {
    SharedMemory::Key board;
    uint64_t posting;
    uint64_t tries;
  };

 private:
  Ordinal device_;
  std::chrono::steady_clock::time_point lastMove_;
  bool isPosted_ = false;
  std::vector<Sighting> circle_;
};

}  // namespace meshwright::emulator
