// What the environment asks of the emulator. It is read once, at the first use.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

namespace meshwright::emulator {

enum class Fault {
  kDropEventWait,
  kSwapCollectives,
  kDropBarrier,
  kDeclineMatmul,
  kNcclAsyncError,
  kStallRank,
  kStallDevice,
  kDeviceError,
  kOldDriver,
};

// The faults that strike one rank strike the one on this GPU.
inline constexpr int kFaultyGpu = 1;

struct Settings {
  uint64_t seed = 0;
  std::vector<int> gpus;  // The machine's number for each device that this process sees.
  // How long a call may block while no work ends.
  std::chrono::seconds patience{};
  std::optional<Fault> fault;
  uint64_t faultOccasion = 0;  // Counted from 1; 0 stands for all.
};

const Settings& settings();

// Notes one occasion for `fault`, and says whether it happens this time.
bool strikes(Fault fault);

}  // namespace meshwright::emulator
