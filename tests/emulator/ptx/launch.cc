#include "tests/emulator/ptx/launch.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "absl/strings/str_cat.h"
#include "tests/emulator/ptx/memory.h"
#include "tests/emulator/ptx/tokens.h"
#include "tests/emulator/ptx/warp_runner.h"

namespace meshwright::ptx {
namespace {

using Sizes = std::array<uint32_t, 3>;

constexpr uint64_t kMostBlocks = 1 << 26;

// Stops growing above kMostBlocks, so that it cannot overflow.
uint64_t volume(const Sizes& sizes) {
  uint64_t product = 1;
  for (const uint32_t size : sizes) product = std::min(product * size, kMostBlocks + 1);
  return product;
}

Sizes coordinates(uint32_t index, const Sizes& sizes) {
  return {index % sizes[0], index / sizes[0] % sizes[1], index / sizes[0] / sizes[1]};
}

std::string format(const Sizes& sizes) {
  return absl::StrCat(sizes[0], "x", sizes[1], "x", sizes[2]);
}

std::string checkLaunch(const Kernel& kernel, size_t parameters, const LaunchOptions& options) {
  if (parameters != kernel.parameterBytes.size())
    return absl::StrCat("has ", kernel.parameterBytes.size(), " parameters, not ", parameters);
  if (volume(options.grid) == 0 || volume(options.grid) > kMostBlocks)
    return absl::StrCat("cannot run a grid of ", format(options.grid));
  if (volume(options.block) == 0 || volume(options.block) > kernel.maxThreads)
    return absl::StrCat("takes 1 to ", kernel.maxThreads, " threads, not ", format(options.block));
  if (kernel.requiredBlock[0] && kernel.requiredBlock != options.block) {
    return absl::StrCat("requires ", format(kernel.requiredBlock), " threads, not ",
                        format(options.block));
  }
  return "";
}

class BlockRunner {
 public:
  BlockRunner(const Kernel& kernel, const LaunchOptions& options, Memory& memory)
      : kernel_(kernel),
        options_(options),
        memory_(memory),
        threads_(volume(options.block)),
        random_(options.seed),
        keepsRegisters_(
            std::ranges::count(kernel.code, Instruction::Flow::kBarrier, &Instruction::flow) > 0) {}

  std::vector<uint32_t> shuffled(size_t count) {
    std::vector<uint32_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random_);
    return order;
  }

  Fault run(uint32_t block) {
    const uint32_t count = (threads_ + kWarpSize - 1) / kWarpSize;
    std::vector<std::optional<WarpRunner>> warps(count);
    for (bool hasStamps = memory_.startBlock(); hasStamps; hasStamps = memory_.passBarrier()) {
      std::vector<std::optional<uint32_t>> stops(count);
      for (const uint32_t index : shuffled(count)) {
        if (!warps[index]) warps[index] = startWarp(block, index, count);
        stops[index] = warps[index]->run();
        if (!fault_.reason.empty()) return fault_;
      }
      const auto waiting = std::ranges::find_if(stops, &std::optional<uint32_t>::has_value);
      if (waiting == stops.end()) return {};
      if (std::ranges::count(stops, *waiting) != count) {
        warps[waiting - stops.begin()]->warp().fail(
            kernel_.code[**waiting], 0,
            "waits at a barrier that not all threads of the block reach");
        return fault_;
      }
    }
    return {"is part of a launch that is too long for the emulator", 0, kernel_.code[0].line};
  }

 private:
  WarpRunner startWarp(uint32_t block, uint32_t index, uint32_t count) {
    // Kept between launches, as fresh pages would cost more than most kernels do.
    thread_local std::vector<Row> storage;
    const size_t rows = size_t{keepsRegisters_ ? count : 1} * kernel_.registers;
    if (storage.size() < rows) storage.resize(rows);
    Row* registers = &storage[size_t{keepsRegisters_ ? index : 0} * kernel_.registers];

    const uint32_t first = index * kWarpSize;
    const std::array<Sizes, 3> uniform = {options_.block, coordinates(block, options_.grid),
                                          options_.grid};
    for (int i = 0; i < 9; ++i) registers[3 + i].fill(uniform[i / 3][i % 3]);
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const Sizes thread = coordinates(first + lane, options_.block);
      for (int i = 0; i < 3; ++i) registers[i][lane] = thread[i];
      registers[kSpecialRegisters.size() - 1][lane] = lane;
    }
    const Lanes lanes = kAllLanes >> (kWarpSize - std::min<uint32_t>(threads_ - first, kWarpSize));
    const Warp warp = {registers, kernel_.constants.data(), first, &memory_, &fault_};
    return {kernel_, warp, lanes, options_.dropBarriers};
  }

  const Kernel& kernel_;
  const LaunchOptions& options_;
  Memory& memory_;
  uint32_t threads_;
  std::mt19937_64 random_;
  bool keepsRegisters_;  // Without barriers each warp runs to its end, and the next reuses them.
  Fault fault_;
};

}  // namespace

absl::Status runGrid(const Kernel& kernel, const Tables& tables, std::string_view text,
                     std::span<const void* const> parameters, const LaunchOptions& options,
                     GlobalMemory& global) {
  const std::string subject = absl::StrCat("kernel '", kernel.name, "'");
  if (const std::string problem = checkLaunch(kernel, parameters.size(), options); !problem.empty())
    return absl::InvalidArgumentError(absl::StrCat(subject, " ", problem));
  const auto failure = [&](std::string_view block, const Fault& fault) {
    return absl::InternalError(absl::StrCat(subject, block, ", thread ", fault.thread, " ",
                                            fault.reason, "; PTX line ", fault.line, ": `",
                                            quoteLine(text, fault.line), "`"));
  };

  Memory memory(kernel, tables, parameters, volume(options.block), global);
  BlockRunner runner(kernel, options, memory);
  for (const uint32_t block : runner.shuffled(volume(options.grid))) {
    const Fault fault = runner.run(block);
    if (!fault.reason.empty()) return failure(absl::StrCat(", block ", block), fault);
  }
  const Fault fault = memory.finish();
  return fault.reason.empty() ? absl::OkStatus() : failure("", fault);
}

}  // namespace meshwright::ptx
