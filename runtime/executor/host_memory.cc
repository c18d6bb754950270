#include "runtime/executor/host_memory.h"

#include <algorithm>
#include <map>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "runtime/program/instruction.h"
#include "runtime/support/checked_size.h"
#include "runtime/support/errors.h"
#include "runtime/support/host.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

// About what a Sequence holds for one call. It errs low, so that no run which fits is refused.
int64_t tableBytesOf(const program::Task& task) {
  constexpr int64_t kPerInstruction = 48;
  constexpr int64_t kPerTransfer = 128;
  int64_t bytes = 0;
  for (const program::Instruction& instruction : task.instructions()) {
    bytes += kPerInstruction;
    bytes +=
        instruction.has_start() ? kPerTransfer : operandsOf(instruction).size() * sizeof(void*);
  }
  return bytes;
}

int64_t hostBytesOfRank(const program::Program& program, const program::RankClass& rankClass) {
  std::vector<int64_t> byTask;
  for (const program::Task& task : rankClass.tasks()) byTask.push_back(tableBytesOf(task));
  const bool isOnHost = program.target().kind() == program::Target::CPU;
  int64_t bytes = isOnHost ? rankClass.arena_bytes() : 0;
  for (const program::Schedule* schedule : {&rankClass.train(), &rankClass.eval()}) {
    for (const program::TaskCall& call : schedule->calls()) bytes += byTask[call.task()];
  }
  return bytes;
}

struct MemoryDemand {
  void add(int64_t moreRanks, std::optional<int64_t> moreBytes) {
    ranks += moreRanks;
    bytes = checkedSum(bytes, moreBytes).value_or(INT64_MAX);
  }

  int64_t ranks = 0;
  int64_t bytes = 0;
};

MemoryDemand ownDemand(const program::Program& program, const ProcessGroup& processes) {
  MemoryDemand demand;
  for (const program::RankClass& rankClass : program.rank_classes()) {
    const int64_t ranks = processes.size() == 1
                              ? rankClass.ranks_size()
                              : std::ranges::count(rankClass.ranks(), processes.index());
    if (ranks > 0) demand.add(ranks, checkedProduct(ranks, hostBytesOfRank(program, rankClass)));
  }
  return demand;
}

// A line for each of this process's pools.
std::string encodeClaims(const MemoryDemand& demand, const ProcessGroup& processes) {
  std::string text;
  for (const MemoryPool& pool : memoryPools()) {
    const std::string identity =
        pool.identity.empty() ? absl::StrCat(processes.index(), pool.where) : pool.identity;
    absl::StrAppend(&text, demand.ranks, "\t", demand.bytes, "\t", pool.available, "\t", identity,
                    "\t", pool.where, "\n");
  }
  return text;
}

struct ClaimedPool {
  MemoryDemand demand;
  uint64_t available = 0;
  std::string where;
  int firstProcess = 0;
};

std::map<std::string, ClaimedPool> addUpClaims(std::span<const std::string> texts) {
  std::map<std::string, ClaimedPool> pools;
  for (int process = 0; process < std::ssize(texts); ++process) {
    for (std::string_view line : absl::StrSplit(texts[process], '\n')) {
      const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits('\t', 4));
      MemoryDemand own;
      uint64_t available = 0;
      if (fields.size() != 5 || !absl::SimpleAtoi(fields[0], &own.ranks) ||
          !absl::SimpleAtoi(fields[1], &own.bytes) || !absl::SimpleAtoi(fields[2], &available)) {
        continue;
      }
      pools.try_emplace(fields[3], ClaimedPool{{}, available, fields[4], process})
          .first->second.demand.add(own.ranks, own.bytes);
    }
  }
  return pools;
}

absl::Status judgeClaims(std::span<const std::string> texts) {
  const ClaimedPool* tightest = nullptr;
  const std::map<std::string, ClaimedPool> pools = addUpClaims(texts);
  for (const auto& [identity, pool] : pools) {
    if (std::cmp_less_equal(pool.demand.bytes, pool.available)) continue;
    if (tightest == nullptr || pool.available < tightest->available) tightest = &pool;
  }
  if (tightest == nullptr) return absl::OkStatus();
  const auto [ranks, bytes] = tightest->demand;
  return absl::ResourceExhaustedError(absl::StrCat(
      texts.size() > 1 ? absl::StrCat("where rank ", tightest->firstProcess, " runs, ") : "",
      "the program needs ", formatBytes(bytes), " of memory for ", ranks,
      ranks == 1 ? " rank" : " ranks", ", and ", formatBytes(tightest->available), " is available ",
      tightest->where,
      "; give it more, or use a smaller batch or a plan that keeps fewer copies of the weights"));
}

}  // namespace

absl::Status checkHostMemory(const program::Program& program, ProcessGroup& processes) {
  constexpr std::string_view kPurpose = "checking the memory";
  MW_ASSIGN_OR_RETURN(
      const std::vector<std::string> claims,
      processes.gather(encodeClaims(ownDemand(program, processes), processes), kPurpose));
  return processes.agree(judgeClaims(claims), kPurpose);
}

}  // namespace meshwright
