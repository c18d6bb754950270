#include "passes/codegen/fusion/schedule.h"

#include "passes/codegen/fusion/stage_element.h"
#include "passes/codegen/fusion/stages.h"
#include "passes/codegen/fusion/tracer.h"

namespace meshwright {
namespace {

using Kind = Schedule::Kind;

/// Past these, sharing a kernel gains no locality, or leaves threads with too few rows.
constexpr int64_t kLongestSharedRow = 1 << 16;
constexpr int64_t kLongestOfFewRows = 1 << 14;
constexpr int64_t kEnoughRows = 8;

Kind kindOf(Value stage) {
  if (stage.getDefiningOp<nn::ScatterAddOp>()) return Kind::Scatter;
  if (stage.getDefiningOp<nn::CumsumOp>()) return Kind::Scan;
  auto reduction = stage.getDefiningOp<nn::ReduceOp>();
  if (!reduction) return Kind::Map;
  const ArrayRef<int64_t> shape = shapeOf(reduction.getInput());
  int64_t last = std::ssize(shape) - 1;
  while (last > 0 && shape[last] == 1) --last;
  return llvm::is_contained(reduction.getDims(), last) ? Kind::Rows : Kind::Columns;
}

bool liesWithin(const nn::IndexSpace& space, const nn::Index& index, int64_t length) {
  int64_t lowest = index.constant;
  int64_t highest = index.constant;
  for (const auto [atom, coefficient] : index.terms) {
    (coefficient < 0 ? lowest : highest) += coefficient * (space.atom(atom).extent - 1);
  }
  return lowest >= 0 && highest < length;
}

std::optional<size_t> loopOf(const Schedule& schedule, Value stage) {
  for (auto [position, loop] : llvm::enumerate(schedule.loops)) {
    if (llvm::is_contained(loop.stages, stage)) return position;
  }
  return std::nullopt;
}

}  // namespace

bool Schedule::isReadByLaterLoop(Value stage) const {
  return llvm::any_of(
      ArrayRef(loops).drop_front(loopOf(*this, stage).value() + 1), [&](auto& loop) {
        return llvm::any_of(loop.reads, [&](const Read& read) { return read.tensor == stage; });
      });
}

bool Schedule::mayOverwrite(Value stage, Value input) const {
  const std::optional<size_t> stores = loopOf(*this, stage);
  if ((kind != Kind::Map && kind != Kind::Rows) || !stores ||
      elementsIn(stage) != elementsIn(input) || bytesIn(stage) != bytesIn(input)) {
    return false;
  }
  for (auto [position, loop] : llvm::enumerate(loops)) {
    for (const Read& read : loop.reads) {
      const bool isSafe = read.withinRow && (position < *stores || read.samePosition);
      if (read.tensor == input && (position > *stores || !isSafe)) return false;
    }
  }
  return true;
}

ArrayRef<Schedule::Read> Scheduler::readsOf(Value stage, int64_t rows) {
  auto [entry, isNew] = reads_.try_emplace({stage, rows});
  if (!isNew) return entry->second;
  Tracer tracer(stage.getContext());
  const auto loop = [&](int64_t size) {
    return size == 1 ? nn::Index() : tracer.space().loop(size);
  };
  const int64_t length = rowLength(stage, rows);
  const nn::Index row = loop(rows);
  const nn::Index column = loop(length);
  stageElement(tracer, stage, rows, row, column);
  for (const auto& [tensor, flat, indexed] : tracer.reads()) {
    const int64_t ownLength = elementsIn(tensor) / rows;
    const nn::Index inRow = flat + (row * -ownLength);
    const bool withinRow =
        elementsIn(tensor) % rows == 0 && liesWithin(tracer.space(), inRow, ownLength);
    entry->second.push_back(
        {tensor, withinRow, withinRow && !indexed && ownLength == length && inRow == column});
  }
  return entry->second;
}

bool Scheduler::place(Schedule& schedule, Value stage) {
  const ArrayRef<Schedule::Read> reads = readsOf(stage, schedule.rows);
  size_t position = 0;
  for (const Schedule::Read& read : reads) {
    const std::optional<size_t> source = loopOf(schedule, read.tensor);
    if (!source) continue;
    if (!read.withinRow) return false;
    const bool isReady = read.samePosition && !read.tensor.getDefiningOp<nn::ReduceOp>();
    position = std::max(position, *source + (isReady ? 0 : 1));
  }
  const int64_t length = rowLength(stage, schedule.rows);
  while (position < schedule.loops.size() && schedule.loops[position].length != length) ++position;
  if (position == schedule.loops.size()) schedule.loops.push_back({length});
  schedule.loops[position].stages.push_back(stage);
  llvm::append_range(schedule.loops[position].reads, reads);
  return true;
}

std::optional<Schedule> Scheduler::schedule(ArrayRef<Value> stages) {
  const auto* lead = llvm::find_if(stages, [](Value stage) { return kindOf(stage) != Kind::Map; });
  if (lead == stages.end()) lead = stages.begin();
  Schedule schedule{kindOf(*lead), elementsIn(*lead)};
  if ((schedule.kind != Kind::Map && schedule.kind != Kind::Rows) || schedule.rows == 0) {
    schedule.loops.push_back({1, {*lead}});
    return stages.size() == 1 ? std::optional(schedule) : std::nullopt;
  }
  const int64_t longest = schedule.rows < kEnoughRows ? kLongestOfFewRows : kLongestSharedRow;
  for (const Value stage : stages) {
    const int64_t count = elementsIn(stage);
    const bool fits = kindOf(stage) == Kind::Map && schedule.kind == Kind::Rows
                          ? count > 0 && count % schedule.rows == 0
                          : kindOf(stage) == schedule.kind && count == schedule.rows;
    if (!fits || (stages.size() > 1 && rowLength(stage, schedule.rows) > longest) ||
        !place(schedule, stage)) {
      return std::nullopt;
    }
  }
  if (schedule.kind == Kind::Map && schedule.loops.size() > 1) return std::nullopt;
  return schedule;
}

std::optional<Schedule> scheduleOf(func::FuncOp kernel) {
  SmallVector<Value> stages;
  bool wellFormed = kernel.getBody().hasOneBlock();
  for (Operation& op : kernel.getOps()) {
    if (isa<func::ReturnOp>(op)) {
      wellFormed &= llvm::all_of(op.getOperands(), isStage);
    } else if (!isGenerated(&op) || isStored(op.getResult(0)) != isStage(op.getResult(0))) {
      wellFormed = false;
    } else if (isStage(op.getResult(0))) {
      stages.push_back(op.getResult(0));
    }
  }
  auto schedule = wellFormed && !stages.empty() ? Scheduler().schedule(stages) : std::nullopt;
  if (!schedule) kernel.emitOpError("is not a kernel such as --fuse-kernels makes");
  return schedule;
}

}  // namespace meshwright
