#include "runtime/profile/profile.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/str_cat.h"
#include "runtime/program/instruction.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {

// For the way to the first process.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepTimes, steps, isWarm, trains, inputSeconds,
                                   instructionSeconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MachineLimits, matmulRates, copyRates)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankProfile, rank, times, limits)

namespace {

void add(const ProfileRow& from, ProfileRow& to) {
  to.calls += from.calls;
  to.seconds += from.seconds;
  to.flops += from.flops;
  to.bytes += from.bytes;
  to.arithmeticSeconds += from.arithmeticSeconds;
  to.memorySeconds += from.memorySeconds;
}

void keepBest(const auto& rates, auto& best) {
  for (const auto& [key, rate] : rates) best[key] = std::max(best[key], rate);
}

std::vector<ProfileRow> byFallingTime(const std::map<std::string, ProfileRow>& rows) {
  std::vector<ProfileRow> sorted;
  sorted.reserve(rows.size());
  for (const auto& [name, row] : rows) sorted.push_back(row);
  std::ranges::stable_sort(sorted, std::greater(), &ProfileRow::seconds);
  return sorted;
}

class ClassProfiler {
 public:
  ClassProfiler(const program::Program& program, std::span<const RankProfile* const> members)
      : program_(program), members_(members) {}

  ClassProfile run(const program::RankClass& rankClass) {
    const StepTimes& first = members_.front()->times;
    profile_.steps = first.steps;
    profile_.isWarm = first.isWarm;
    for (const RankProfile* member : members_) {
      profile_.ranks.push_back(member->rank);
      keepBest(member->limits.matmulRates, profile_.limits.matmulRates);
      keepBest(member->limits.copyRates, profile_.limits.copyRates);
    }
    addRow({.kind = "input", .name = "reading the batch", .calls = 1},
           meanOf([](const StepTimes& times) { return times.inputSeconds; }), "");
    addSchedule(rankClass, first.trains ? rankClass.train() : rankClass.eval());

    profile_.rows = byFallingTime(rows_);
    std::map<std::string, ProfileRow> kinds;
    for (const ProfileRow& row : profile_.rows) {
      kinds[row.kind].kind = row.kind;
      add(row, kinds[row.kind]);
      add(row, profile_.total);
    }
    profile_.kinds = byFallingTime(kinds);
    return std::move(profile_);
  }

 private:
  double meanOf(absl::FunctionRef<double(const StepTimes&)> secondsIn) const {
    double sum = 0;
    for (const RankProfile* member : members_) sum += secondsIn(member->times);
    return sum / static_cast<double>(profile_.steps * std::ssize(members_));
  }

  void addSchedule(const program::RankClass& rankClass, const program::Schedule& schedule) {
    std::map<std::pair<int, int>, const program::Instruction*> starts;
    size_t position = 0;
    for (const program::TaskCall& call : schedule.calls()) {
      for (const program::Instruction& own : rankClass.tasks(call.task()).instructions()) {
        if (own.has_start()) starts[{call.micro_batch(), own.start().transfer()}] = &own;
        const program::Instruction& told =
            own.has_wait() ? *starts.at({call.micro_batch(), own.wait().transfer()}) : own;
        addRow(told.has_start() ? transferRow(told, own.has_wait()) : computeRow(own),
               meanOf([&](const StepTimes& times) { return times.instructionSeconds[position]; }),
               locationText(program_, told.location()));
        ++position;
      }
    }
  }

  // A transfer's time is mostly that of other ranks, so no limit applies.
  ProfileRow transferRow(const program::Instruction& instruction, bool isWait) const {
    const program::Start& start = instruction.start();
    const std::string kind = isWait ? "wait" : "start";
    const uint64_t bytes = std::max(start.source().bytes(), start.destination().bytes());
    return {.kind = kind,
            .name = absl::StrCat(kind, " ", instructionName(program_, instruction), " ",
                                 formatBytes(bytes),
                                 describePeers(program_, start, members_.front()->rank)),
            .calls = 1};
  }

  ProfileRow computeRow(const program::Instruction& instruction) const {
    const Work work = workOf(program_, instruction);
    ProfileRow row{.kind = kindOf(instruction),
                   .name = instructionName(program_, instruction),
                   .calls = 1,
                   .flops = work.flops,
                   .bytes = work.bytes};
    if (instruction.has_launch() || instruction.matmul().has_epilogue()) {
      const program::Launch& launch = instruction.has_launch()
                                          ? instruction.launch()
                                          : instruction.matmul().epilogue().launch();
      const std::string& summary = program_.kernels(launch.kernel()).summary();
      if (!summary.empty()) absl::StrAppend(&row.name, " ", summary);
    } else if (instruction.has_copy()) {
      absl::StrAppend(&row.name, " ", formatBytes(instruction.copy().source().bytes()));
    }
    const double arithmetic = profile_.limits.arithmeticSeconds(work);
    const double memory = profile_.limits.memorySeconds(work);
    (arithmetic > memory ? row.arithmeticSeconds : row.memorySeconds) =
        std::max(arithmetic, memory);
    return row;
  }

  void addRow(ProfileRow call, double seconds, std::string_view location) {
    call.seconds = seconds;
    ProfileRow& row = rows_[call.name];
    row.kind = call.kind;
    row.name = call.name;
    add(call, row);
    if (!location.empty() && listed_.emplace(&row, location).second) {
      row.locations.emplace_back(location);
    }
  }

  const program::Program& program_;
  const std::span<const RankProfile* const> members_;
  ClassProfile profile_;
  std::map<std::string, ProfileRow> rows_;  // By name.
  std::set<std::pair<const ProfileRow*, std::string_view>> listed_;
};

}  // namespace

absl::StatusOr<std::vector<ClassProfile>> collectProfile(const program::Program& program,
                                                         std::span<const RankProfile> ranks,
                                                         ProcessGroup& processes) {
  std::vector<RankProfile> all(ranks.begin(), ranks.end());
  if (processes.size() > 1) {
    MW_ASSIGN_OR_RETURN(
        const std::vector<std::string> texts,
        processes.gather(nlohmann::json(ranks.front()).dump(), "collecting the profile"));
    all.clear();
    for (const std::string& text : texts) all.push_back(nlohmann::json::parse(text));
  }
  std::vector<ClassProfile> classes;
  for (const program::RankClass& rankClass : program.rank_classes()) {
    std::vector<const RankProfile*> members;
    for (const RankProfile& rank : all) {
      if (rank.times.steps > 0 && std::ranges::count(rankClass.ranks(), rank.rank) > 0) {
        members.push_back(&rank);
      }
    }
    if (!members.empty()) classes.push_back(ClassProfiler(program, members).run(rankClass));
  }
  return classes;
}

}  // namespace meshwright
