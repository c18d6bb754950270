#include "runtime/validation/validate.h"

#include <algorithm>
#include <set>

#include "runtime/support/status_macros.h"
#include "runtime/validation/checks.h"

namespace meshwright {
namespace validation {

absl::Status claimRanks(const google::protobuf::RepeatedField<int32_t>& ranks,
                        std::vector<bool>& seen) {
  if (ranks.empty()) return invalidInput("it has no ranks");
  for (int rank : ranks) {
    MW_RETURN_IF_ERROR(checkIndex("rank", rank, std::ssize(seen)));
    if (seen[rank]) return invalidInput("rank ", rank, " appears twice");
    seen[rank] = true;
  }
  return absl::OkStatus();
}

namespace {

absl::Status checkKernel(const program::Kernel& kernel, program::Target::Kind target) {
  constexpr int kMostThreads = 1024;
  if (kernel.work_items() < 0 || kernel.item_cost() < 0) {
    return invalidInput("kernel '", kernel.symbol(), "' has ", kernel.work_items(),
                        " work items of cost ", kernel.item_cost());
  }
  if (kernel.arithmetic() < 0 || kernel.touched_bytes() < 0 ||
      kernel.touched_bytes() > INT64_MAX / 2) {
    return invalidInput("kernel '", kernel.symbol(), "' does ", kernel.arithmetic(),
                        " instructions on ", kernel.touched_bytes(), " bytes");
  }
  if (target == program::Target::CUDA && (kernel.work_items() > INT32_MAX || kernel.threads() < 1 ||
                                          kernel.threads() > kMostThreads)) {
    return invalidInput("kernel '", kernel.symbol(), "' has ", kernel.work_items(), " blocks of ",
                        kernel.threads(), " threads, which no GPU can launch");
  }
  return absl::OkStatus();
}

absl::Status checkPieces(const program::GroupSet::Group& group) {
  std::set<std::pair<int, int>> pairs;
  for (const program::Piece& piece : group.pieces()) {
    MW_RETURN_IF_ERROR(checkIndex("sender", piece.sender(), group.ranks_size()));
    MW_RETURN_IF_ERROR(checkIndex("receiver", piece.receiver(), group.ranks_size()));
    if (std::min({piece.source_offset(), piece.destination_offset(), piece.count()}) < 0) {
      return invalidInput("a piece has a negative offset or count");
    }
    if (!pairs.emplace(piece.sender(), piece.receiver()).second) {
      return invalidInput("rank ", group.ranks(piece.sender()), " sends two pieces to rank ",
                          group.ranks(piece.receiver()));
    }
  }
  if (group.ranks_size() > 1 || pairs.empty()) return absl::OkStatus();
  return invalidInput("rank ", group.ranks(0), " has a piece, but no peer");
}

absl::Status checkGroupSet(const program::GroupSet& set, int worldSize) {
  if (set.groups().empty()) return invalidInput("it has no groups");
  std::vector<bool> seen(worldSize);
  for (const program::GroupSet::Group& group : set.groups()) {
    MW_RETURN_IF_ERROR(claimRanks(group.ranks(), seen));
    MW_RETURN_IF_ERROR(checkPieces(group));
    if (group.pieces().empty() != set.groups(0).pieces().empty()) {
      return invalidInput("only some of its groups have pieces");
    }
    if (group.pieces().empty() && group.ranks_size() != set.groups(0).ranks_size()) {
      return invalidInput("its groups have ", set.groups(0).ranks_size(), " and ",
                          group.ranks_size(), " ranks");
    }
  }
  return absl::OkStatus();
}

absl::Status checkConstantsAndIndexChecks(const program::RankClass& rankClass) {
  for (const program::RankClass::Constant& constant : rankClass.constants()) {
    if (constant.data_size() != 1 && constant.data_size() != rankClass.ranks_size()) {
      return invalidInput("a constant has ", constant.data_size(), " entries for ",
                          rankClass.ranks_size(), " ranks");
    }
    for (const std::string& data : constant.data()) {
      MW_RETURN_IF_ERROR(
          withPrefix(checkInArena(rankClass, constant.offset(), data.size(), 1), "a constant: "));
    }
  }
  for (const program::RankClass::IndexCheck& check : rankClass.index_checks()) {
    MW_RETURN_IF_ERROR(
        withPrefix(checkInArena(rankClass, check.offset(), 2 * sizeof(int64_t), sizeof(int64_t)),
                   "an index check: "));
  }
  return absl::OkStatus();
}

absl::Status checkRankClass(const program::Program& program, const program::RankClass& rankClass) {
  if (rankClass.arena_bytes() > kMostArenaBytes) {
    return invalidInput("its arena has ", formatBytes(rankClass.arena_bytes()),
                        ", and the limit is ", formatBytes(kMostArenaBytes));
  }
  if (!rankClass.has_train() && !rankClass.has_eval()) return invalidInput("it has no schedule");
  const program::RankClass& first = program.rank_classes(0);
  if (rankClass.has_train() != first.has_train() || rankClass.has_eval() != first.has_eval()) {
    return invalidInput("it does not have the same schedules as class 0");
  }
  MW_RETURN_IF_ERROR(checkPlacements(program, rankClass));
  MW_RETURN_IF_ERROR(checkConstantsAndIndexChecks(rankClass));
  return checkTasks(program, rankClass);
}

absl::Status checkRankClasses(const program::Program& program) {
  std::vector<bool> seen(program.world_size());
  for (int index = 0; const program::RankClass& rankClass : program.rank_classes()) {
    absl::Status status = claimRanks(rankClass.ranks(), seen);
    if (status.ok()) status = checkRankClass(program, rankClass);
    MW_RETURN_IF_ERROR(withPrefix(status, absl::StrCat("rank class ", index++, ": ")));
  }
  if (const auto missing = std::find(seen.begin(), seen.end(), false); missing != seen.end()) {
    return invalidInput("rank ", missing - seen.begin(), " is in no class");
  }
  return absl::OkStatus();
}

absl::Status checkProgram(const program::Program& program) {
  const program::Target::Kind target = program.target().kind();
  if (target == program::Target::KIND_UNSPECIFIED || !program::Target::Kind_IsValid(target)) {
    return invalidInput("its target ", target, " is unknown");
  }
  if (program.world_size() < 1 || program.world_size() > kMostRanks) {
    return invalidInput("it has ", program.world_size(), " ranks, not 1 to ", kMostRanks);
  }
  MW_RETURN_IF_ERROR(checkExtent(program));
  for (const program::Kernel& kernel : program.kernels()) {
    MW_RETURN_IF_ERROR(checkKernel(kernel, target));
  }
  for (int index = 0; const program::GroupSet& set : program.group_sets()) {
    MW_RETURN_IF_ERROR(withPrefix(checkGroupSet(set, program.world_size()),
                                  absl::StrCat("group set ", index++, ": ")));
  }
  MW_RETURN_IF_ERROR(checkMeshesAndTensors(program));
  MW_RETURN_IF_ERROR(checkRankClasses(program));
  MW_RETURN_IF_ERROR(withPrefix(checkCommunication(program, true), "in the train schedule, "));
  return withPrefix(checkCommunication(program, false), "in the eval schedule, ");
}

}  // namespace
}  // namespace validation

absl::Status validateProgram(const program::Program& program) {
  absl::Status status = validation::checkProgram(program);
  if (status.ok()) return status;
  if (absl::IsOutOfRange(status)) {
    return invalidInput("the program is too large: ", status.message(),
                        "; use fewer micro-batches or ranks, or a smaller model");
  }
  return invalidInput("the program is not valid: ", status.message(),
                      "; compile it again with this version of Meshwright");
}

}  // namespace meshwright
