#include "frontend/html_report/memory.h"

#include "frontend/html_report/temporaries.h"
#include "passes/codegen/offsets.h"
#include "passes/planner/simulator/routes.h"

namespace meshwright::html {
namespace {

/// The values that keep their places.
struct Resident {
  int64_t weights = 0;
  int64_t optimizer = 0;
  int64_t other = 0;
  int64_t end = 0;  // Temporaries lie beyond.
};

Resident residentOf(const ClassView& view) {
  Resident resident;
  DenseSet<int64_t> seen;
  for (exec::TaskOp task : view.tasks) {
    for (Operation& op : task.getOps()) {
      const std::optional<exec::Role> role = exec::roleOf(&op);
      if (!role && !isa<nn::ConstantOp, exec::RankConstantOp, exec::IndexCheckOp>(op)) continue;
      const Value value = op.getNumResults() > 0 ? op.getResult(0) : op.getOperand(0);
      const int64_t bytes = bytesIn(value);
      if (bytes == 0 || !seen.insert(offsetOf(value)).second) continue;
      resident.end = std::max(resident.end, offsetOf(value) + bytes);
      if (role == exec::Role::Parameter || role == exec::Role::Buffer) {
        resident.weights += bytes;
      } else {
        (role == exec::Role::OptimizerState ? resident.optimizer : resident.other) += bytes;
      }
    }
  }
  return resident;
}

struct Level {
  int64_t shared = 0;
  int64_t inFlight = 0;
  int64_t temporary = 0;

  int64_t total() const { return shared + inFlight + temporary; }
  bool operator==(const Level&) const = default;
};

/// The buffers through which tasks hand values on.
class Buffers {
 public:
  explicit Buffers(const ClassView& view) : view_(view) {}

  /// For each call. A buffer is held from the first call that names it to the last.
  std::vector<Level> levels() {
    const auto& calls = planner::stepOf(view_.ranks).calls();
    DenseMap<std::pair<int64_t, int>, std::pair<int, int>> lives;  // By buffer and micro-batch.
    for (const int index : llvm::seq(calls.size())) {
      for (const int64_t buffer : namedBy(calls[index].task())) {
        const int owner = perMicroBatch_.contains(buffer) ? calls[index].micro_batch() : 0;
        lives.try_emplace({buffer, owner}, index, index).first->second.second = index;
      }
    }
    std::vector<Level> levels(calls.size() + 1);
    for (const auto& [instance, life] : lives) {
      const auto part = perMicroBatch_.contains(instance.first) ? &Level::inFlight : &Level::shared;
      levels[life.first].*part += sizes_.lookup(instance.first);
      levels[life.second + 1].*part -= sizes_.lookup(instance.first);
    }
    for (size_t index = 1; index < levels.size(); ++index) {
      levels[index].shared += levels[index - 1].shared;
      levels[index].inFlight += levels[index - 1].inFlight;
    }
    return levels;
  }

 private:
  const Shape& namedBy(int task) {
    const auto [entry, isNew] = named_.try_emplace(task);
    Shape& named = entry->second;
    if (!isNew) return named;
    const auto add = [&](IntegerAttr buffer, bool isEach, int64_t bytes) {
      named.push_back(buffer.getInt());
      if (isEach) perMicroBatch_.insert(buffer.getInt());
      int64_t& size = sizes_[buffer.getInt()];
      size = std::max(size, bytes);
    };
    for (Operation& op : exec::TaskOp(view_.tasks[task]).getOps()) {
      if (auto load = dyn_cast<exec::LoadOp>(op); load && !load.getWhole()) {
        add(load.getBufferAttr(), load.getEach(), bytesIn(load));
      } else if (auto store = dyn_cast<exec::StoreOp>(op)) {
        add(store.getBufferAttr(), store.getEach(),
            bytesIn(store.getValue()) * static_cast<int64_t>(store.getRows().value_or(1)));
      } else if (auto finish = dyn_cast<exec::FinishOp>(op)) {
        add(finish.getSourceAttr(), true, 0);
        add(finish.getBufferAttr(), true, 0);
      }
    }
    return named;
  }

  const ClassView& view_;
  std::map<int, Shape> named_;  // By task.
  DenseMap<int64_t, int64_t> sizes_;
  DenseSet<int64_t> perMicroBatch_;
};

/// Keeps the highest and the last level of each short stretch of the step, so no peak is lost.
class Curve {
 public:
  void add(double share, const Level& level) {
    constexpr int64_t kMillionthsPerStretch = 2500;
    const Point point{std::llround(share * 1e6), level};
    if (last_ && last_->time / kMillionthsPerStretch != point.time / kMillionthsPerStretch) flush();
    if (!last_ || level.total() > highest_.level.total()) highest_ = point;
    last_ = point;
  }

  json::Array take() {
    if (last_) flush();
    return std::move(numbers_);
  }

 private:
  struct Point {
    int64_t time = 0;
    Level level;
  };

  void flush() {
    for (const auto& [time, level] : {highest_, *last_}) {
      if (std::exchange(written_, level) == level) continue;
      for (const int64_t number : {time, level.shared, level.inFlight, level.temporary}) {
        numbers_.push_back(number);
      }
    }
    last_.reset();
  }

  Point highest_;
  std::optional<Point> last_;
  std::optional<Level> written_;
  json::Array numbers_;
};

std::vector<planner::Span> evenCalls(const program::Schedule& schedule) {
  std::vector<planner::Span> spans;
  const double count = schedule.calls_size();
  for (const program::TaskCall& call : schedule.calls()) {
    const auto index = static_cast<double>(spans.size());
    spans.push_back({planner::Span::Kind::Call, call.task(), -1, call.micro_batch(), index / count,
                     (index + 1) / count});
  }
  return spans;
}

/// A call's span follows those of its instructions. Those that have none share the time between.
json::Array traceCurve(const ClassView& view, ArrayRef<planner::Span> timeline, double step,
                       int64_t residentEnd) {
  const std::vector<Level> levels = Buffers(view).levels();
  std::map<int, Shape> temporaries;  // By task.
  Curve curve;
  size_t call = 0;
  int next = 0;
  double now = 0;
  for (const planner::Span& span : timeline) {
    const bool isCall = span.kind == planner::Span::Kind::Call;
    if (!isCall && span.kind != planner::Span::Kind::Compute) continue;
    const auto [entry, isNew] = temporaries.try_emplace(span.task);
    if (isNew) entry->second = liveTemporaries(view, span.task, residentEnd);
    const Shape& live = entry->second;
    const auto addAt = [&](double time, int instruction) {
      curve.add(time / step, {levels[call].shared, levels[call].inFlight, live[instruction]});
    };
    const int end = isCall ? static_cast<int>(live.size()) : span.instruction;
    const double until = isCall ? span.end : span.begin;
    for (int index = next; index < end; ++index) {
      addAt(now + ((until - now) * (index - next) / (end - next)), index);
    }
    now = span.end;
    if (isCall) {
      ++call;
      next = 0;
    } else {
      addAt(span.begin, end);
      next = end + 1;
    }
  }
  curve.add(now / step, {});
  return curve.take();
}

}  // namespace

json::Object describeMemory(const ClassView& view, double step) {
  const Resident resident = residentOf(view);
  json::Array curve =
      view.predicted && step > 0
          ? traceCurve(view, view.predicted->timeline, step, resident.end)
          : traceCurve(view, evenCalls(planner::stepOf(view.ranks)), 1, resident.end);
  return json::Object{{"weights", resident.weights},
                      {"optimizer", resident.optimizer},
                      {"other", resident.other},
                      {"curve", std::move(curve)}};
}

}  // namespace meshwright::html
