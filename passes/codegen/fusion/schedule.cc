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
/// A band's rows run one after another, with its totals in registers.
constexpr int64_t kLeastBands = 64;
constexpr int64_t kMostColumnSums = 4;
/// Maps join a column reduction only if it is short or wide enough to be done in parallel.
constexpr int64_t kLongestMappedColumn = 256;
constexpr int64_t kEnoughColumns = 4096;

bool liesWithin(const nn::IndexSpace& space, const nn::Index& index, int64_t length) {
  const auto [lowest, highest] = space.boundsOf(index);
  return lowest >= 0 && highest < length;
}

std::optional<size_t> loopOf(const Schedule& schedule, Value stage) {
  for (auto [position, loop] : llvm::enumerate(schedule.loops)) {
    if (llvm::is_contained(loop.stages, stage)) return position;
  }
  return std::nullopt;
}

/// Notes the height of the bands.
bool fitsAsBands(Schedule& schedule, nn::ReduceOp op) {
  if (op.getDims().size() != 1) return false;
  const ArrayRef<int64_t> shape = shapeOf(op.getInput());
  const int64_t height = shape[op.getDims()[0]];
  const int64_t bands = elementsIn(shape.take_front(op.getDims()[0]));
  const int64_t length = schedule.lengthOf(op);
  if (bands * height != schedule.rows || bands < std::max(kLeastBands, 2 * height) || height < 2 ||
      length < 2 || length > Schedule::kLongestBandRow) {
    return false;
  }
  return llvm::is_contained({int64_t{1}, height}, std::exchange(schedule.bandRows, height));
}

bool fitsColumns(const Schedule& schedule, Value stage) {
  auto lead = schedule.lead.getDefiningOp<nn::ReduceOp>();
  if (auto op = stage.getDefiningOp<nn::ReduceOp>()) {
    return shapeOf(op.getInput()) == shapeOf(lead.getInput()) && op.getDims() == lead.getDims();
  }
  return Schedule::kindOf(stage) == Kind::Map && elementsIn(stage) == elementsIn(lead.getInput()) &&
         (reducedCount(lead) <= kLongestMappedColumn || schedule.rows >= kEnoughColumns);
}

bool fits(Schedule& schedule, Value stage) {
  if (schedule.kind == Kind::Columns) return fitsColumns(schedule, stage);
  if (schedule.sumsBands(stage)) return fitsAsBands(schedule, stage.getDefiningOp<nn::ReduceOp>());
  const int64_t count = elementsIn(stage);
  return Schedule::kindOf(stage) == Kind::Map && schedule.kind == Kind::Rows
             ? count > 0 && count % schedule.rows == 0
             : Schedule::kindOf(stage) == schedule.kind && count == schedule.rows;
}

Value leadOf(ArrayRef<Value> stages) {
  for (const Kind kind : {Kind::Scatter, Kind::Scan, Kind::Rows, Kind::Columns}) {
    for (const Value stage : stages) {
      if (Schedule::kindOf(stage) == kind) return stage;
    }
  }
  return stages[0];
}

}  // namespace

Kind Schedule::kindOf(Value stage) {
  if (stage.getDefiningOp<nn::ScatterAddOp>()) return Kind::Scatter;
  if (stage.getDefiningOp<nn::CumsumOp>()) return Kind::Scan;
  auto reduction = stage.getDefiningOp<nn::ReduceOp>();
  if (!reduction) return Kind::Map;
  const ArrayRef<int64_t> shape = shapeOf(reduction.getInput());
  int64_t last = std::ssize(shape) - 1;
  while (last > 0 && shape[last] == 1) --last;
  return llvm::is_contained(reduction.getDims(), last) ? Kind::Rows : Kind::Columns;
}

int64_t Schedule::lengthOf(Value stage) const {
  if (kind == Kind::Columns) return rowLength(lead, rows);
  if (!sumsBands(stage)) return rowLength(stage, rows);
  return elementsIn(stage.getDefiningOp()->getOperand(0)) / rows;
}

nn::Index Schedule::position(nn::IndexSpace& space, Value stage, const nn::Index& row,
                             const nn::Index& column) const {
  if (kind != Kind::Columns) return (row * lengthOf(stage)) + column;
  return nn::reducedElement(space, lead.getDefiningOp<nn::ReduceOp>(), row, column);
}

nn::Lanes Schedule::element(nn::ElementEmitter& emitter, Value stage, const nn::Index& row,
                            const nn::Index& column) const {
  auto reduction = stage.getDefiningOp<nn::ReduceOp>();
  if (reduction && !sumsBands(stage)) return stageElement(emitter, stage, rows, row, column);
  const nn::Index flat = position(emitter.space(), stage, row, column);
  return reduction ? emitter.element(reduction.getInput(), flat) : emitter.lower(stage, flat);
}

bool Schedule::isReadByLaterLoop(Value stage) const {
  return llvm::any_of(
      ArrayRef(loops).drop_front(loopOf(*this, stage).value() + 1), [&](auto& loop) {
        return llvm::any_of(loop.reads, [&](const Read& read) { return read.tensor == stage; });
      });
}

bool Schedule::mayOverwrite(Value stage, Value input) const {
  const std::optional<size_t> stores = loopOf(*this, stage);
  if (kind == Kind::Scatter) {
    return stage != lead && input == scatterBase(lead, stage) &&
           !StageBody::of(lead).inputs.contains(input);
  }
  if (kind == Kind::Scan || kindOf(stage) == Kind::Columns || !stores ||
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

ArrayRef<Schedule::Read> Scheduler::readsOf(const Schedule& schedule, Value stage) {
  const int64_t rows = schedule.rows;
  const bool isColumns = schedule.kind == Kind::Columns;
  auto [entry, isNew] = reads_.try_emplace({stage, rows, isColumns ? schedule.lead : Value()});
  if (!isNew) return entry->second;
  Tracer tracer(stage.getContext());
  const auto loop = [&](int64_t size) {
    return size == 1 ? nn::Index() : tracer.space().loop(size);
  };
  const int64_t length = schedule.lengthOf(stage);
  const nn::Index row = loop(rows);
  const nn::Index column = loop(length);
  schedule.element(tracer, stage, row, column);
  const nn::Index own = schedule.position(tracer.space(), stage, row, column);
  for (const auto& [tensor, flat, indexed] : tracer.reads()) {
    const int64_t ownLength = elementsIn(tensor) / rows;
    const bool samePosition = !indexed && elementsIn(tensor) == rows * length && flat == own;
    const bool withinRow =
        isColumns ? samePosition
                  : elementsIn(tensor) % rows == 0 &&
                        liesWithin(tracer.space(), flat + (row * -ownLength), ownLength);
    entry->second.push_back({tensor, withinRow, withinRow && samePosition});
  }
  return entry->second;
}

bool Scheduler::place(Schedule& schedule, Value stage) {
  const ArrayRef<Schedule::Read> reads = readsOf(schedule, stage);
  size_t position = 0;
  for (const Schedule::Read& read : reads) {
    const std::optional<size_t> source = loopOf(schedule, read.tensor);
    if (!source) continue;
    if (!read.withinRow || Schedule::kindOf(read.tensor) == Kind::Columns) return false;
    const bool isReady = read.samePosition && !read.tensor.getDefiningOp<nn::ReduceOp>();
    position = std::max(position, *source + (isReady ? 0 : 1));
  }
  const int64_t length = schedule.lengthOf(stage);
  while (position < schedule.loops.size() && schedule.loops[position].length != length) ++position;
  if (position == schedule.loops.size()) schedule.loops.push_back({length});
  schedule.loops[position].stages.push_back(stage);
  llvm::append_range(schedule.loops[position].reads, reads);
  return true;
}

std::optional<Schedule> Scheduler::schedule(ArrayRef<Value> stages) {
  const Value lead = leadOf(stages);
  Schedule schedule{Schedule::kindOf(lead), elementsIn(lead), {}, lead};
  if (schedule.kind == Kind::Scatter || schedule.kind == Kind::Scan || schedule.rows == 0) {
    schedule.loops.push_back({1, {stages.begin(), stages.end()}});
    const bool isSum = stages.size() == 2 && schedule.rows > 0 && scatterBase(lead, stages[1]);
    return stages.size() == 1 || isSum ? std::optional(schedule) : std::nullopt;
  }
  const auto isColumnSum = [](Value stage) { return Schedule::kindOf(stage) == Kind::Columns; };
  if (llvm::count_if(stages, isColumnSum) > kMostColumnSums) return std::nullopt;
  const int64_t longest = schedule.rows < kEnoughRows ? kLongestOfFewRows : kLongestSharedRow;
  for (const Value stage : stages) {
    if (!fits(schedule, stage) || (stages.size() > 1 && schedule.lengthOf(stage) > longest) ||
        !place(schedule, stage)) {
      return std::nullopt;
    }
  }
  if (schedule.kind != Kind::Rows && schedule.loops.size() > 1) return std::nullopt;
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
