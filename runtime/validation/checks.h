// The parts of validateProgram(). Each relies on those declared before it.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "runtime/program/program.pb.h"
#include "runtime/support/errors.h"

namespace meshwright::validation {

inline absl::Status checkIndex(std::string_view what, int64_t index, int64_t size) {
  if (index >= 0 && index < size) return absl::OkStatus();
  return invalidInput(what, " ", index, " is not among the ", size, " that exist");
}

inline absl::Status checkInArena(const program::RankClass& rankClass, uint64_t offset,
                                 uint64_t bytes, uint64_t alignment) {
  const uint64_t arena = rankClass.arena_bytes();
  if (offset > arena || bytes > arena - offset) {
    return invalidInput(bytes, " bytes at offset ", offset, " do not fit in the arena of ", arena);
  }
  if (bytes > 0 && offset % alignment != 0) {
    return invalidInput("the offset ", offset, " is not a multiple of ", alignment);
  }
  return absl::OkStatus();
}

// Each of `ranks` is in the world and not yet `seen`, and is then marked there.
absl::Status claimRanks(const google::protobuf::RepeatedField<int32_t>& ranks,
                        std::vector<bool>& seen);

absl::Status checkMeshesAndTensors(const program::Program& program);
absl::Status checkPlacements(const program::Program& program, const program::RankClass& rankClass);
absl::Status checkConvolution(const program::Program& program,
                              const program::Convolution& convolution);
absl::Status checkAttention(const program::Program& program, const program::Attention& attention);
// The class's instructions, and their operands at every call.
absl::Status checkTasks(const program::Program& program, const program::RankClass& rankClass);
// Replays the transfers of all ranks in the train or the eval schedule.
absl::Status checkCommunication(const program::Program& program, bool train);

}  // namespace meshwright::validation
