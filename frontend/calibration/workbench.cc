#include "frontend/calibration/workbench.h"

#include <algorithm>
#include <cstring>
#include <ctime>
#include <numeric>

#include "runtime/cpu/cpu_device.h"
#include "runtime/program/instruction.h"
#include "runtime/support/first_error.h"
#include "runtime/support/status_macros.h"
#include "runtime/support/thread_pool.h"

namespace meshwright::planner {
namespace {

// A probe's samples lie a round apart, so that a short disturbance spoils few of them.
constexpr int kRounds = 3;
constexpr double kLeastSampleSeconds = 3e-5;

double secondsOn(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + (1e-9 * static_cast<double>(time.tv_nsec));
}

/// A thread's own clock stands still while another process has its core. Some sandboxes only
/// advance it by ticks, and there the wall clock has to do.
clockid_t steadiestClock() {
  constexpr double kLongestTick = 1e-5;
  const double first = secondsOn(CLOCK_THREAD_CPUTIME_ID);
  const double tick = secondsOn(CLOCK_THREAD_CPUTIME_ID) - first;
  return tick > 0 && tick < kLongestTick ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC;
}

class Workplace {
 public:
  Workplace(Device& device, const std::vector<Probe>& probes) : device_(device), probes_(probes) {}

  absl::Status prepare() {
    uint64_t bytes = kSweptRegion;
    for (const Probe& probe : probes_) {
      MW_ASSIGN_OR_RETURN(operations_.emplace_back(), device_.prepare(probe.instruction));
      for (size_t index = 0; const program::Operand* operand : operandsOf(probe.instruction)) {
        const uint64_t advance = probe.advance.empty() ? 0 : probe.advance[index++];
        bytes = std::max(bytes, operand->offset() + operand->bytes() + (advance * probe.laps));
      }
    }
    MW_ASSIGN_OR_RETURN(arena_, device_.allocateArena(bytes));
    // This makes a modest number in every type.
    std::memset(arena_, 0x3c, bytes);
    return absl::OkStatus();
  }

  absl::StatusOr<double> sample(size_t index, clockid_t clock) {
    const Probe& probe = probes_[index];
    std::vector<void*> operands;
    for (const program::Operand* operand : operandsOf(probe.instruction)) {
      operands.push_back(arena_ + operand->offset());
    }
    const auto secondsOfSweeps = [&](int64_t sweeps) -> absl::StatusOr<double> {
      const double begin = secondsOn(clock);
      for (int64_t sweep = 0; sweep < sweeps; ++sweep) {
        for (int64_t lap = 0; lap < probe.laps; ++lap) {
          MW_RETURN_IF_ERROR(operations_[index]->enqueue(operands.data()));
          const int64_t steps = lap + 1 == probe.laps ? 1 - probe.laps : 1;
          for (size_t each = 0; each < probe.advance.size(); ++each) {
            operands[each] = static_cast<std::byte*>(operands[each]) +
                             (steps * static_cast<int64_t>(probe.advance[each]));
          }
        }
      }
      return secondsOn(clock) - begin;
    };
    // The first sweep fills the caches, and tells how many make a sample.
    MW_ASSIGN_OR_RETURN(double seconds, secondsOfSweeps(1));
    int64_t sweeps = 1;
    do {
      sweeps *= 1 + static_cast<int64_t>(kLeastSampleSeconds / std::max(seconds, 1e-7));
      MW_ASSIGN_OR_RETURN(seconds, secondsOfSweeps(sweeps));
    } while (seconds < kLeastSampleSeconds / 2);
    return seconds / static_cast<double>(sweeps * probe.laps);
  }

 private:
  Device& device_;
  const std::vector<Probe>& probes_;
  std::vector<std::unique_ptr<DeviceOperation>> operations_;
  DeviceAddress arena_ = nullptr;
};

/// `samples` are by probe, and then by device and round.
double lagOf(const std::vector<std::vector<double>>& samples, int devices) {
  double slowest = 0;
  double mean = 0;
  for (const std::vector<double>& own : samples) {
    for (int round = 0; round < kRounds; ++round) {
      double most = 0;
      for (int device = 0; device < devices; ++device) {
        most = std::max(most, own[(device * kRounds) + round]);
        mean += own[(device * kRounds) + round] / devices;
      }
      slowest += most;
    }
  }
  return (slowest / mean) - 1;
}

}  // namespace

void OperandPlacer::place(program::Operand& operand, uint64_t bytes, bool isWritten) {
  constexpr uint64_t kAlignment = 64;
  uint64_t& next = isWritten ? written_ : read_;
  operand.set_slot(0);
  operand.set_offset(next);
  operand.set_bytes(bytes);
  next += bytes + -bytes % kAlignment;
}

double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

absl::StatusOr<Timings> timeProbes(const program::Program& kernels,
                                   const std::vector<Probe>& probes, int devices, int threads) {
  MW_ASSIGN_OR_RETURN(const auto pool, ThreadPool::create(devices, /*spin=*/false));
  MW_ASSIGN_OR_RETURN(const auto created,
                      cpu::createDevices(kernels, std::vector<int>(devices),
                                         {.threadsPerRank = threads, .spin = true}));
  std::vector<Workplace> places;
  places.reserve(devices);
  for (const std::unique_ptr<Device>& device : created) places.emplace_back(*device, probes);
  FirstError error;
  pool->onEveryThread([&](int thread) { error.record(places[thread].prepare()); });
  MW_RETURN_IF_ERROR(error.status());

  const clockid_t clock = threads == 1 ? steadiestClock() : CLOCK_MONOTONIC;
  std::vector samples(probes.size(), std::vector<double>(static_cast<size_t>(kRounds) * devices));
  std::vector<double> shares(devices);
  pool->onEveryThread([&](int thread) {
    const double wall = secondsOn(CLOCK_MONOTONIC);
    const double own = secondsOn(CLOCK_THREAD_CPUTIME_ID);
    for (int round = 0; round < kRounds; ++round) {
      for (size_t index = 0; index < probes.size(); ++index) {
        const absl::StatusOr<double> seconds = places[thread].sample(index, clock);
        error.record(seconds.status());
        samples[index][(thread * kRounds) + round] = seconds.value_or(0);
      }
    }
    shares[thread] =
        (secondsOn(CLOCK_THREAD_CPUTIME_ID) - own) / (secondsOn(CLOCK_MONOTONIC) - wall);
  });
  MW_RETURN_IF_ERROR(error.status());
  Timings timings{.lag = lagOf(samples, devices),
                  .coreShare = std::reduce(shares.begin(), shares.end()) / devices};
  for (std::vector<double>& each : samples) timings.seconds.push_back(median(std::move(each)));
  return timings;
}

}  // namespace meshwright::planner
