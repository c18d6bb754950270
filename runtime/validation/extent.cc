// A short file can describe much work, since its counts multiply: calls by instructions by ranks.
// This adds the work up in one pass over the file, before any of it is done.
#include <algorithm>
#include <set>

#include "runtime/program/instruction.h"
#include "runtime/support/limits.h"
#include "runtime/support/status_macros.h"
#include "runtime/validation/checks.h"

namespace meshwright::validation {
namespace {

// Of one call.
struct TaskExtent {
  int64_t instructions = 0;
  int64_t transfers = 0;
  double checks = 0;
};

class ExtentMeter {
 public:
  explicit ExtentMeter(const program::Program& program) : program_(program) {
    for (const program::GroupSet& set : program.group_sets()) {
      int64_t& entries = groupSetEntries_.emplace_back(0);
      for (const auto& group : set.groups()) entries += group.ranks_size() + group.pieces_size();
    }
  }

  absl::Status check() {
    MW_RETURN_IF_ERROR(addMeshesAndTensors());
    for (const program::RankClass& rankClass : program_.rank_classes()) {
      MW_RETURN_IF_ERROR(addClass(rankClass));
    }
    MW_RETURN_IF_ERROR(checkCount("transfers in a step of its classes",
                                  std::max(trainTransfers_, evalTransfers_),
                                  kMostTransfersPerStep));
    return checkCount("checks to pass, one for each rank of each tensor and operand",
                      static_cast<int64_t>(std::min(checks_, 0x1p62)), kMostValidationChecks);
  }

 private:
  // What an entry of a tree costs, in comparisons.
  static constexpr double kTreeEntry = 16;

  absl::Status addMeshesAndTensors() {
    MW_RETURN_IF_ERROR(checkCount("tensors", program_.tensors_size(), kMostTensors));
    int64_t places = 0;
    double perClass = program_.world_size() + program_.tensors_size() + program_.meshes_size();
    for (const program::Mesh& mesh : program_.meshes()) {
      MW_RETURN_IF_ERROR(checkCount("axes in a mesh", mesh.axes_size(), kMostMeshAxes));
      places += mesh.ranks_size();
      perClass += static_cast<double>(mesh.ranks_size()) * (1 + mesh.axes_size());
    }
    MW_RETURN_IF_ERROR(checkCount("ranks in all its meshes", places, kMostMeshPlaces));
    checks_ += perClass * program_.rank_classes_size();

    int64_t names = 0;
    for (const program::Tensor& tensor : program_.tensors()) {
      names += 1 + tensor.aliases_size();
      if (tensor.mesh() < 0 || tensor.mesh() >= program_.meshes_size()) continue;
      const program::Mesh& mesh = program_.meshes(tensor.mesh());
      double perRank = 1 + mesh.axes_size();
      for (const program::DimLayout& layout : tensor.layout()) perRank += 1 + layout.factors_size();
      checks_ += perRank * mesh.ranks_size();
    }
    return checkCount("names of tensors", names, kMostTensors);
  }

  absl::Status addClass(const program::RankClass& rankClass) {
    std::vector<TaskExtent> tasks;
    std::set<int> groupSets;
    for (const program::Task& task : rankClass.tasks()) {
      MW_ASSIGN_OR_RETURN(tasks.emplace_back(), measure(task, rankClass.ranks_size(), groupSets));
    }
    for (const int set : groupSets) {
      if (set < 0 || set >= program_.group_sets_size()) continue;
      checks_ += kTreeEntry * static_cast<double>(groupSetEntries_[set]);
    }
    MW_RETURN_IF_ERROR(addSchedule(rankClass.train(), tasks, trainTransfers_));
    return addSchedule(rankClass.eval(), tasks, evalTransfers_);
  }

  absl::StatusOr<TaskExtent> measure(const program::Task& task, int ranks,
                                     std::set<int>& groupSets) const {
    TaskExtent extent{.instructions = task.instructions_size()};
    for (const program::Instruction& instruction : task.instructions()) {
      const std::vector<const program::Operand*> operands = operandsOf(instruction);
      MW_RETURN_IF_ERROR(
          checkCount("operands in an instruction", std::ssize(operands), kMostOperands));
      extent.checks += kTreeEntry;
      for (const program::Operand* operand : operands) {
        extent.checks += operand->shift() == 0 ? 1 : ranks;
      }
      if (!instruction.has_start()) continue;
      const program::Start& start = instruction.start();
      groupSets.insert(start.group_set());
      ++extent.transfers;
      extent.checks += start.counts_size();
      if (start.kind() == program::Start::ALL_GATHER) extent.checks += program_.world_size();
    }
    return extent;
  }

  absl::Status addSchedule(const program::Schedule& schedule, std::span<const TaskExtent> tasks,
                           int64_t& transfers) {
    MW_RETURN_IF_ERROR(checkCount("calls in a step", schedule.calls_size(), kMostCallsPerStep));
    int64_t instructions = 0;
    for (const program::TaskCall& call : schedule.calls()) {
      if (call.task() < 0 || call.task() >= std::ssize(tasks)) continue;
      instructions += tasks[call.task()].instructions;
      transfers += tasks[call.task()].transfers;
      checks_ += tasks[call.task()].checks;
    }
    return checkCount("instructions in a step", instructions, kMostInstructionsPerStep);
  }

  const program::Program& program_;
  std::vector<int64_t> groupSetEntries_;
  int64_t trainTransfers_ = 0;
  int64_t evalTransfers_ = 0;
  double checks_ = 0;
};

}  // namespace

absl::Status checkExtent(const program::Program& program) { return ExtentMeter(program).check(); }

}  // namespace meshwright::validation
