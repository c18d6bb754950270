#include "tests/emulator/core/settings.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "tests/emulator/core/call.h"

namespace meshwright::emulator {
namespace {

constexpr std::pair<std::string_view, Fault> kFaults[] = {
    {"drop-event-wait", Fault::kDropEventWait},
    {"swap-collectives", Fault::kSwapCollectives},
    {"drop-barrier", Fault::kDropBarrier},
    {"decline-matmul", Fault::kDeclineMatmul},
    {"nccl-async-error", Fault::kNcclAsyncError},
    {"stall-rank", Fault::kStallRank},
    {"stall-device", Fault::kStallDevice},
    {"device-error", Fault::kDeviceError},
    {"old-driver", Fault::kOldDriver},
};

std::string_view variable(const char* name) {
  const char* text = std::getenv(name);
  return text ? text : "";
}

std::optional<uint64_t> parseNumber(std::string_view text) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

uint64_t numberIn(const char* name, uint64_t otherwise, uint64_t most) {
  const std::string_view text = variable(name);
  if (text.empty()) return otherwise;
  const std::optional<uint64_t> number = parseNumber(text);
  require(number && *number <= most, name, " is '", text, "'; set it to a number up to ", most);
  return *number;
}

// As in the driver, the list ends at its first entry that names no device.
std::vector<int> visibleGpus(uint64_t count) {
  std::vector<int> gpus;
  if (!std::getenv("CUDA_VISIBLE_DEVICES")) {
    while (gpus.size() < count) gpus.push_back(gpus.size());
    return gpus;
  }
  for (std::string_view rest = variable("CUDA_VISIBLE_DEVICES"); !rest.empty();) {
    const size_t comma = std::min(rest.find(','), rest.size());
    const std::optional<uint64_t> gpu = parseNumber(rest.substr(0, comma));
    if (!gpu || *gpu >= count || std::ranges::count(gpus, static_cast<int>(*gpu))) break;
    gpus.push_back(*gpu);
    rest.remove_prefix(std::min(comma + 1, rest.size()));
  }
  return gpus;
}

void readFault(Settings& result) {
  const std::string_view text = variable("MESHWRIGHT_EMULATOR_FAULT");
  if (text.empty()) return;
  const size_t colon = text.find(':');
  const std::optional<uint64_t> occasion =
      colon == std::string_view::npos ? 0 : parseNumber(text.substr(colon + 1));
  std::string names;
  for (const auto& [name, fault] : kFaults) {
    if (name == text.substr(0, colon)) result.fault = fault;
    absl::StrAppend(&names, name, ", ");
  }
  require(result.fault && occasion, "MESHWRIGHT_EMULATOR_FAULT is '", text, "'; use one of ", names,
          "with or without :NUMBER after it");
  result.faultOccasion = *occasion;
}

Settings readSettings() {
  Settings result;
  result.seed = numberIn("MESHWRIGHT_EMULATOR_SEED", 0, UINT64_MAX);
  result.gpus = visibleGpus(numberIn("MESHWRIGHT_EMULATOR_GPUS", 8, 64));
  result.patience = std::chrono::seconds(numberIn("MESHWRIGHT_EMULATOR_PATIENCE", 120, 86400));
  readFault(result);
  return result;
}

}  // namespace

const Settings& settings() {
  static const Settings& result = *new Settings(readSettings());
  return result;
}

bool strikes(Fault fault) {
  static uint64_t occasions = 0;
  if (settings().fault != fault) return false;
  return ++occasions == settings().faultOccasion || settings().faultOccasion == 0;
}

}  // namespace meshwright::emulator
