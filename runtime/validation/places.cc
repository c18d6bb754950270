#include "runtime/validation/places.h"

#include <algorithm>
#include <vector>

#include "runtime/program/data_type.h"
#include "runtime/program/instruction.h"
#include "runtime/support/status_macros.h"
#include "runtime/validation/checks.h"

namespace meshwright::validation {
namespace {

using program::Start;

// By rank: how many bytes into an all-gather's destination its own piece lands.
std::vector<uint64_t> landingsOf(const program::Program& program, const Start& start) {
  std::vector<uint64_t> landings(program.world_size());
  for (const auto& group : program.group_sets(start.group_set()).groups()) {
    uint64_t landing = 0;
    for (int member = 0; member < group.ranks_size(); ++member) {
      landings[group.ranks(member)] = landing;
      landing += start.counts(member) * byteWidth(start.type());
    }
  }
  return landings;
}

}  // namespace

absl::Status checkShift(const program::RankClass& rankClass, const program::TaskCall& call,
                        const program::Operand& operand, int64_t alignment) {
  if (operand.shift() == 0) return absl::OkStatus();
  MW_RETURN_IF_ERROR(checkIndex("shift", operand.shift(), rankClass.shifts_size() + 1));
  const auto& shifts = rankClass.shifts(static_cast<int>(operand.shift() - 1)).bytes();
  if (shifts.size() != rankClass.ranks_size()) {
    return invalidInput("a shift has ", shifts.size(), " entries for ", rankClass.ranks_size(),
                        " ranks");
  }
  for (const uint64_t shift : shifts) {
    // This keeps the sum from overflowing.
    MW_RETURN_IF_ERROR(checkInArena(rankClass, shift, 0, 1));
    MW_RETURN_IF_ERROR(
        checkInArena(rankClass, arenaOffset(operand, call) + shift, operand.bytes(), alignment));
  }
  return absl::OkStatus();
}

absl::Status checkTransferPlaces(const program::Program& program,
                                 const program::RankClass& rankClass, const program::TaskCall& call,
                                 const Start& start) {
  const bool varies = start.source().shift() != 0 || start.destination().shift() != 0;
  std::vector<uint64_t> landings;
  for (int member = 0; member < rankClass.ranks_size(); ++member) {
    const auto placeOf = [&](const program::Operand& operand) {
      return arenaOffset(operand, call) + shiftOf(operand, rankClass, member);
    };
    const uint64_t from = placeOf(start.source());
    const uint64_t to = placeOf(start.destination());
    const bool overlap = std::max(from, to) <
                         std::min(from + start.source().bytes(), to + start.destination().bytes());
    if (!overlap || (start.kind() == Start::ALL_REDUCE && from == to)) {
      if (varies) continue;
      break;
    }
    if (start.kind() == Start::ALL_GATHER && landings.empty())
      landings = landingsOf(program, start);
    if (landings.empty() || from != to + landings[rankClass.ranks(member)]) {
      return invalidInput("its source and destination overlap");
    }
  }
  return absl::OkStatus();
}

}  // namespace meshwright::validation
