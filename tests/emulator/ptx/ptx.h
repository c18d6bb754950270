// An interpreter for the PTX that LLVM emits. Whatever a real GPU would leave undefined is an
// error.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace meshwright::ptx {

// The device's memory, as one launch sees it. Device addresses are at least 2^32, as smaller
// generic addresses name the other state spaces.
class GlobalMemory {
 public:
  struct Allocation {
    uint64_t address = 0;
    uint64_t bytes = 0;
    std::byte* data = nullptr;  // Stays valid until the launch returns.
  };

  virtual ~GlobalMemory() = default;

  // The allocation that holds `address`. A launch asks about once for each that it touches.
  virtual std::optional<Allocation> find(uint64_t address) = 0;

  // Called when a launch has succeeded, with exactly the bytes that it read and wrote, as ascending
  // ranges that each lie in one allocation. A byte that was both read and written is in both.
  virtual void wasRead(uint64_t /*address*/, uint64_t /*bytes*/) {}
  virtual void wasWritten(uint64_t /*address*/, uint64_t /*bytes*/) {}
};

struct LaunchOptions {
  std::array<uint32_t, 3> grid = {1, 1, 1};
  std::array<uint32_t, 3> block = {1, 1, 1};
  uint64_t seed = 0;          // Orders the blocks, and the warps of a block.
  bool dropBarriers = false;  // A fault for tests: as if the kernel had no block-wide barrier.
};

// What a module says about one of its kernels.
struct Entry {
  std::string name;
  std::vector<uint32_t> parameterBytes;
  uint32_t sharedBytes = 0;
  uint32_t localBytes = 0;     // For each thread.
  uint32_t maxThreads = 1024;  // In a block: less if .maxntid or .reqntid says so.
};

// Immutable, so several threads may launch from it at once.
class Module {
 public:
  // An error gives the line and quotes it.
  static absl::StatusOr<std::unique_ptr<Module>> parse(std::string_view text);

  virtual ~Module() = default;

  virtual int version() const = 0;  // 81 for `.version 8.1`.
  virtual int target() const = 0;   // 80 for `.target sm_80`.

  // Null if there is none. It lives as long as the module.
  virtual const Entry* findEntry(std::string_view name) const = 0;

  // Runs a whole grid on the calling thread. `parameters[i]` points at the value of parameter i, as
  // for cuLaunchKernel. An error names the kernel, the block, the thread and the instruction.
  virtual absl::Status launch(const Entry& entry, std::span<const void* const> parameters,
                              const LaunchOptions& options, GlobalMemory& memory) const = 0;
};

}  // namespace meshwright::ptx
