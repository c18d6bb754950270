// Every state space of one launch, with the checks on its accesses.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "tests/emulator/ptx/code.h"
#include "tests/emulator/ptx/global_pages.h"
#include "tests/emulator/ptx/history.h"
#include "tests/emulator/ptx/warp.h"

namespace meshwright::ptx {

class Memory {
 public:
  Memory(const Kernel& kernel, const Tables& tables, std::span<const void* const> parameters,
         uint32_t threads, GlobalMemory& global);

  static void load(const Instruction& instruction, Warp& warp, Lanes lanes);
  static void store(const Instruction& instruction, Warp& warp, Lanes lanes);

  // Both are false when the launch has outlasted the stamps.
  bool startBlock();
  bool passBarrier();

  // Returns the race that only the end of the launch could show, or else reports the accesses.
  Fault finish();

 private:
  struct Access {
    const Instruction& instruction;
    const Warp& warp;
    int lane;
    uint64_t address;
    uint32_t bytes;
    bool isStore;
  };
  struct Place {
    std::byte* data = nullptr;       // Null after a failure.
    std::span<History::Cell> cells;  // Empty where no two threads can race.
  };

  Place locate(const Access& access);
  Place locateVariable(const Access& access);
  void noteLoad(const Access& access, const Place& place);
  void noteStore(const Access& access, const Place& place, const std::byte* value);
  std::string describe(const Access& access, std::string_view problem) const;
  std::string describeRace(const Access& access, Stamp other, std::string_view verb) const;
  Place refuse(const Access& access, std::string_view problem) const;

  const Kernel& kernel_;
  const Tables& tables_;
  uint32_t threads_;
  Clock clock_;
  GlobalPages global_;
  std::vector<std::byte> parameters_;
  std::vector<std::byte> local_;
  std::vector<std::byte> shared_;
  History sharedHistory_;
  std::map<uint64_t, Fault> contestedWords_;
};

}  // namespace meshwright::ptx
