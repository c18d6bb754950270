// Runs queued work on a thread of its own: as late as it can, and in a seeded order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "tests/emulator/core/clock.h"
#include "tests/emulator/core/context.h"
#include "tests/emulator/core/races.h"

namespace meshwright::emulator {

// One run of a piece of work, which reaches memory through it.
struct Execution {
  Ordinal device = 0;
  Clock predecessors;
  Footprint footprint;
  uint64_t seed = 0;
  std::string waitingFor;  // Set by work that cannot end yet.

  const std::byte* read(uint64_t address, uint64_t bytes);
  std::byte* write(uint64_t address, uint64_t bytes);
};

// Called with the lock held, again and again until it returns true.
using Step = std::function<bool(Execution&)>;

struct Work {
  std::string name;
  // Called each time the work is queued to run: once, or at every launch of a graph.
  std::function<Step()> instantiate;
  // Kept for as long as a graph holds the work, so that its library can tell when none does.
  std::shared_ptr<void> token;
};

// Work that is the same every time, and ends in one step.
Work simpleWork(std::string name, std::function<void(Execution&)> run);

Lane newLane();
// Queues the work behind `after` and all that the host has waited for. Returns `after` with the
// work added. `after` holds all the earlier work of the lane.
Clock submit(Ordinal device, Lane lane, const Work& work, const std::string& place, Clock after);

// All the work that was ever queued on the device.
Clock workOf(Ordinal device);
// Whether the work has ended. The first look at new work never finds that it has.
bool hasEnded(const Clock& work);
void awaitWork(const Clock& work);
// Later work comes after `work`, since the host has been told that it ended.
void hostLearns(const Clock& work);
// Work that touched the range, and of whose end the host has not been told.
const Footprint* findUnsynchronizedUser(Range range);

// Lets work run until `done` holds, which another process may bring about. Ends the process if
// nothing moves for too long.
void blockUntil(absl::FunctionRef<bool()> done, const std::string& awaited);
// Lets work run for a moment, on behalf of a host that polls.
void pauseForPoll();

}  // namespace meshwright::emulator
