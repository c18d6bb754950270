// Where the steps' time went, and how near each part came to the machine's limits.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/comm/process_group.h"
#include "runtime/executor/step_times.h"
#include "runtime/profile/limits.h"

namespace meshwright {

struct RankProfile {
  int rank = 0;
  StepTimes times;
  MachineLimits limits;
};

// Instructions that do the same work, or all of one kind. The numbers are sums over one step.
struct ProfileRow {
  std::string kind;
  std::string name;
  std::vector<std::string> locations;
  int64_t calls = 0;
  double seconds = 0;
  double flops = 0;
  double bytes = 0;
  // The least time that the limits allow, by the one that binds each instruction.
  double arithmeticSeconds = 0;
  double memorySeconds = 0;
};

// Times are means over the steps and the ranks. Limits are the best that a rank measured.
struct ClassProfile {
  std::vector<int> ranks;
  int64_t steps = 0;
  bool isWarm = false;
  MachineLimits limits;
  ProfileRow total;
  std::vector<ProfileRow> kinds;  // Both are by falling time.
  std::vector<ProfileRow> rows;
};

// Every process gives its own ranks. The first gets all the classes, and the others none.
absl::StatusOr<std::vector<ClassProfile>> collectProfile(const program::Program& program,
                                                         std::span<const RankProfile> ranks,
                                                         ProcessGroup& processes);

// Tables for a terminal, with the rows that matter.
std::string formatProfile(std::span<const ClassProfile> classes);
// Every row, as JSON.
std::string formatProfileAsJson(std::span<const ClassProfile> classes);

}  // namespace meshwright
