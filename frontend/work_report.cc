#include "frontend/work_report.h"

#include "passes/codegen/traffic/traffic.h"
#include "runtime/program/instruction.h"

namespace meshwright {
namespace {

namespace json = llvm::json;

/// Runs of a kernel, a copy or a transfer from one place in the source.
class Tally {
 public:
  void add(StringRef name, StringRef location, int64_t bytes, int64_t count = 1) {
    counts_[{name.str(), location.str(), bytes}] += count;
    bytes_ += bytes * count;
  }
  int64_t bytes() const { return bytes_; }

  /// The most bytes first.
  json::Array list(StringRef nameKey) const {
    SmallVector<std::pair<Key, int64_t>, 0> rows(counts_.begin(), counts_.end());
    std::ranges::stable_sort(rows, std::greater(),
                             [](const auto& row) { return std::get<2>(row.first) * row.second; });
    json::Array entries;
    for (const auto& [key, count] : rows) {
      entries.push_back(json::Object{{nameKey, std::get<0>(key)},
                                     {"location", json::fixUTF8(std::get<1>(key))},
                                     {"bytes", std::get<2>(key)},
                                     {"count", count}});
    }
    return entries;
  }

 private:
  using Key = std::tuple<std::string, std::string, int64_t>;

  std::map<Key, int64_t> counts_;
  int64_t bytes_ = 0;
};

class StepWork {
 public:
  explicit StepWork(const program::Program& program) : program_(program) {}

  void addTask(exec::TaskOp task, int64_t calls) {
    const LeastTraffic least = LeastTraffic::of(task);
    least_.bytes += calls * least.bytes;
    least_.boundaryBytes += calls * least.boundaryBytes;
    for (const KernelTraffic& launch : KernelTraffic::of(task)) {
      kernels_.add(launch.kernel, launch.location, launch.bytes, calls);
      if (launch.movement.empty()) continue;
      standalone_.add(launch.movement, launch.location, launch.bytes, calls);
    }
  }

  void addInstruction(const program::Instruction& instruction, int microBatch) {
    if (instruction.has_start()) {
      ++transfers_;
      open_[{instruction.start().transfer(), microBatch}] = {&instruction, touched_};
    } else if (instruction.has_wait()) {
      endTransfer(instruction.wait().transfer(), microBatch);
    } else {
      const int64_t before = touched_;
      for (const program::Operand* operand : operandsOf(instruction)) {
        touched_ += static_cast<int64_t>(operand->bytes());
      }
      if (instruction.has_copy()) {
        standalone_.add("copy", locationOf(instruction), touched_ - before);
        copiedBytes_ += touched_ - before;
      } else {
        ++(instruction.has_launch() ? launches_ : libraryCalls_);
      }
    }
  }

  json::Object describe() const {
    const int64_t bytes = kernels_.bytes() + copiedBytes_;
    const json::Value ratio =
        least_.bytes > 0
            ? json::Value(static_cast<double>(bytes) / static_cast<double>(least_.bytes))
            : nullptr;
    return json::Object{{"kernel_launches", launches_},
                        {"library_calls", libraryCalls_},
                        {"kernels", kernels_.list("kernel")},
                        {"standalone", standalone_.list("kind")},
                        {"kernel_bytes", bytes},
                        {"least_bytes", least_.bytes},
                        {"boundary_bytes", least_.boundaryBytes},
                        {"traffic_ratio", ratio},
                        {"transfers", transfers_},
                        {"exposed_transfers", exposed_.list("kind")},
                        {"exposed_bytes", exposed_.bytes()}};
  }

 private:
  StringRef locationOf(const program::Instruction& instruction) const {
    return locationText(program_, instruction.location());
  }

  /// Work that touches fewer bytes than the transfer cannot hide it, as memory is the faster.
  void endTransfer(int transfer, int microBatch) {
    const auto found = open_.find({transfer, microBatch});
    if (found == open_.end()) return;
    const auto [instruction, touchedBefore] = found->second;
    open_.erase(found);
    const program::Start& start = instruction->start();
    const auto bytes =
        static_cast<int64_t>(std::max(start.source().bytes(), start.destination().bytes()));
    if (touched_ - touchedBefore >= bytes) return;
    exposed_.add(instructionName(program_, *instruction), locationOf(*instruction), bytes);
  }

  const program::Program& program_;
  Tally kernels_;
  Tally standalone_;
  Tally exposed_;
  LeastTraffic least_;
  int64_t launches_ = 0;
  int64_t libraryCalls_ = 0;
  int64_t transfers_ = 0;
  int64_t copiedBytes_ = 0;
  int64_t touched_ = 0;  // By all the work so far.
  /// By transfer and micro-batch: the start, and `touched_` at that time.
  std::map<std::pair<int, int>, std::pair<const program::Instruction*, int64_t>> open_;
};

}  // namespace

json::Object describeWork(ModuleOp lowered, const program::Program& program,
                          const program::RankClass& ranks) {
  StepWork work(program);
  Shape calls(ranks.tasks_size());
  for (const program::TaskCall& call : (ranks.has_train() ? ranks.train() : ranks.eval()).calls()) {
    ++calls[call.task()];
    for (const program::Instruction& instruction : ranks.tasks(call.task()).instructions()) {
      work.addInstruction(instruction, call.micro_batch());
    }
  }
  for (exec::RankClassOp op : lowered.getOps<exec::RankClassOp>()) {
    if (op.getRanks()[0] != ranks.ranks(0)) continue;
    for (auto [task, count] : llvm::zip(op.getOps<exec::TaskOp>(), calls)) {
      if (count > 0) work.addTask(task, count);
    }
  }
  return work.describe();
}

}  // namespace meshwright
