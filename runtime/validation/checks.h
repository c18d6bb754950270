// The parts of validateProgram(). Each relies on those declared before it. An OutOfRange error is
// of a program that may be sound, but is past a limit.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "runtime/program/data_type.h"
#include "runtime/program/program.pb.h"
#include "runtime/support/errors.h"

namespace meshwright::validation {

inline absl::Status checkIndex(std::string_view what, int64_t index, int64_t size) {
  if (index >= 0 && index < size) return absl::OkStatus();
  return invalidInput(what, " ", index, " is not among the ", size, " that exist");
}

inline absl::Status checkType(program::DataType type) {
  return byteWidth(type) > 0 ? absl::OkStatus() : invalidInput("the type ", type, " is unknown");
}

inline absl::Status checkHolds(std::string_view name, const program::Operand& operand,
                               absl::int128 elements, program::DataType type) {
  if (elements <= operand.bytes() / byteWidth(type)) return absl::OkStatus();
  return invalidInput("its ", name, " has ", operand.bytes(), " bytes, too few for ", elements,
                      " elements of ", dataTypeName(type));
}

inline absl::Status checkCount(std::string_view what, int64_t count, int64_t most) {
  if (count <= most) return absl::OkStatus();
  return absl::OutOfRangeError(
      absl::StrCat("it has ", count, " ", what, ", and the limit is ", most));
}

inline std::string prefixFor(const program::Tensor& tensor) {
  return absl::StrCat("tensor '", tensor.name(), "': ");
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

// That the program is small enough for the other checks, and for a rank's tables. It trusts no
// index.
absl::Status checkExtent(const program::Program& program);
absl::Status checkMeshesAndTensors(const program::Program& program);
absl::Status checkPlacements(const program::Program& program, const program::RankClass& rankClass);
absl::Status checkMatmul(const program::Program& program, const program::Matmul& matmul);
absl::Status checkConvolution(const program::Program& program,
                              const program::Convolution& convolution);
absl::Status checkAttention(const program::Program& program, const program::Attention& attention);
// The class's instructions, and their operands at every call.
absl::Status checkTasks(const program::Program& program, const program::RankClass& rankClass);
// Replays the transfers of all ranks in the train or the eval schedule.
absl::Status checkCommunication(const program::Program& program, bool train);

}  // namespace meshwright::validation
