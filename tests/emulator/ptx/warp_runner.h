// Runs a warp whose lanes may have branched apart.
#pragma once

#include <optional>
#include <vector>

#include "tests/emulator/ptx/code.h"
#include "tests/emulator/ptx/warp.h"

namespace meshwright::ptx {

class WarpRunner {
 public:
  WarpRunner(const Kernel& kernel, const Warp& warp, Lanes lanes, bool dropsBarriers);

  // Goes on until all lanes are at a barrier, and returns its place in the code; or until all have
  // ended or one has failed.
  std::optional<uint32_t> run();

  const Warp& warp() const { return warp_; }

 private:
  // Lanes that are at the same instruction.
  struct Group {
    uint32_t place;
    Lanes lanes;
    bool isWaiting;
  };

  void advance(uint32_t place, Lanes lanes);
  void join(uint32_t place, Lanes lanes, bool isWaiting);
  Lanes guarded(const Instruction& instruction, Lanes lanes) const;
  bool hasAllMembers(const Instruction& instruction, Lanes lanes) const;

  const Instruction* code_;
  Warp warp_;
  Lanes lanes_;
  bool dropsBarriers_;
  std::vector<Group> groups_;  // By ascending place.
};

}  // namespace meshwright::ptx
