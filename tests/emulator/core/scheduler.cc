#include "tests/emulator/core/scheduler.h"

#include <signal.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <random>
#include <thread>
#include <utility>

#include "tests/emulator/core/call.h"
#include "tests/emulator/core/memory.h"
#include "tests/emulator/core/settings.h"

namespace meshwright::emulator {
namespace {

using namespace std::chrono_literals;
using Time = std::chrono::steady_clock;

// Work that nobody waits for still runs in the end, since a peer may need it.
constexpr auto kIdleDelay = 50ms;
// Other processes cannot wake this one, so what waits for them is tried again at growing intervals.
constexpr auto kShortestNap = 100us;
constexpr auto kLongestNap = 3200us;

struct Task {
  Step step;
  Execution execution;
  Time::time_point queuedAt;
};

struct Scheduler {
  std::condition_variable_any wakeWorker;
  std::condition_variable_any workEnded;
  bool hasWorker = false;
  bool isComputing = false;
  Lane lanes = 0;
  std::map<Lane, std::deque<Task>> queues;  // None is empty.
  std::map<Ordinal, Clock> queued;
  Clock wanted;  // What the host has asked about.
  Clock ended;
  Clock knownToHost;
  Time::time_point lastEnd;
  RaceDetector races;
  std::mt19937_64 random{settings().seed};
};

Scheduler& scheduler() { return immortal<Scheduler>(); }

bool mayRun(const Task& task) {
  const Scheduler& self = scheduler();
  return self.ended.covers(task.execution.predecessors) &&
         (!self.ended.covers(self.wanted) || Time::now() - task.queuedAt >= kIdleDelay);
}

bool tryToEnd(Lane lane) {
  Scheduler& self = scheduler();
  Task& task = self.queues.at(lane).front();
  self.isComputing = true;
  const bool ended = task.step(task.execution);
  self.isComputing = false;
  if (!ended) return false;
  self.ended.raise(lane, task.execution.footprint.tick);
  self.races.add(std::move(task.execution.footprint), task.execution.predecessors);
  self.queues.at(lane).pop_front();
  if (self.queues.at(lane).empty()) self.queues.erase(lane);
  self.lastEnd = Time::now();
  if (self.queues.empty() || self.ended.covers(self.wanted)) self.workEnded.notify_all();
  return true;
}

void runWorker() {
  Scheduler& self = scheduler();
  std::unique_lock lock(bigLock());
  for (auto nap = kShortestNap;;) {
    std::vector<Lane> ready;
    for (const auto& [lane, tasks] : self.queues) {
      if (mayRun(tasks.front())) ready.push_back(lane);
    }
    std::ranges::shuffle(ready, self.random);
    if (std::ranges::any_of(ready, tryToEnd)) {
      nap = kShortestNap;
    } else if (self.queues.empty()) {
      self.wakeWorker.wait(lock);
    } else if (ready.empty()) {
      self.wakeWorker.wait_for(lock, kIdleDelay);
    } else {
      self.wakeWorker.wait_for(lock, nap);
      nap = std::min(2 * nap, kLongestNap);
    }
  }
}

// Signals are the program's to take, so the worker blocks them.
void startWorker() {
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  std::thread(runWorker).detach();
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

void want(const Clock& work) {
  if (scheduler().wanted.covers(work)) return;
  scheduler().wanted.merge(work);
  scheduler().wakeWorker.notify_one();
}

std::string describeStuckWork() {
  std::string text;
  for (const auto& [lane, tasks] : scheduler().queues) {
    const Execution& execution = tasks.front().execution;
    absl::StrAppend(&text, "\n  ", execution.footprint.name, " waits for ",
                    execution.waitingFor.empty() ? "an event" : execution.waitingFor);
  }
  return text;
}

}  // namespace

const std::byte* Execution::read(uint64_t address, uint64_t bytes) {
  footprint.reads.push_back({address, address + bytes});
  return bytes ? resolve(device, address, bytes, footprint.name) : nullptr;
}

std::byte* Execution::write(uint64_t address, uint64_t bytes) {
  footprint.writes.push_back({address, address + bytes});
  return bytes ? resolve(device, address, bytes, footprint.name) : nullptr;
}

Work simpleWork(std::string name, std::function<void(Execution&)> run) {
  Step step = [run = std::move(run)](Execution& execution) {
    run(execution);
    return true;
  };
  return {std::move(name), [step = std::move(step)] { return step; }};
}

Lane newLane() { return scheduler().lanes++; }

Clock submit(Ordinal device, Lane lane, const Work& work, const std::string& place, Clock after) {
  Scheduler& self = scheduler();
  if (!std::exchange(self.hasWorker, true)) startWorker();
  const uint64_t tick = after.at(lane) + 1;
  Execution execution = {.device = device,
                         .predecessors = after,
                         .footprint = {absl::StrCat(work.name, " on ", place), lane, tick},
                         .seed = settings().seed * 1000003 + tick};
  execution.predecessors.merge(self.knownToHost);
  if (self.queues.empty()) self.wakeWorker.notify_one();
  self.queues[lane].push_back({work.instantiate(), std::move(execution), Time::now()});
  self.queued[device].raise(lane, tick);
  after.raise(lane, tick);
  return after;
}

Clock workOf(Ordinal device) { return scheduler().queued[device]; }

bool hasEnded(const Clock& work) {
  Scheduler& self = scheduler();
  if (!self.ended.covers(work) && self.wanted.covers(work)) pauseForPoll();
  want(work);
  return self.ended.covers(work);
}

void awaitWork(const Clock& work) {
  want(work);
  blockUntil([&] { return scheduler().ended.covers(work); }, "queued work");
}

void hostLearns(const Clock& work) {
  Scheduler& self = scheduler();
  self.knownToHost.merge(work);
  Clock settled;
  for (auto [lane, tick] : self.knownToHost.ticks()) {
    for (const auto& [other, tasks] : self.queues) {
      tick = std::min(tick, tasks.front().execution.predecessors.at(lane));
    }
    settled.raise(lane, tick);
  }
  self.races.forget(settled);
}

const Footprint* findUnsynchronizedUser(Range range) {
  return scheduler().races.findUser(range, scheduler().knownToHost);
}

void blockUntil(absl::FunctionRef<bool()> done, const std::string& awaited) {
  Scheduler& self = scheduler();
  const Time::time_point start = Time::now();
  while (!done()) {
    if (!self.isComputing && Time::now() - std::max(start, self.lastEnd) > settings().patience) {
      violation("hang: nothing has moved for ", settings().patience.count(),
                " s while the host waits for ", awaited, describeStuckWork());
    }
    pauseForPoll();
  }
}

void pauseForPoll() { scheduler().workEnded.wait_for(bigLock(), kLongestNap); }

}  // namespace meshwright::emulator
