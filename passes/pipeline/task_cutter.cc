#include "passes/pipeline/task_cutter.h"

#include "dialects/nn/precision.h"
#include "passes/model.h"
#include "passes/pipeline/micro_layout.h"

namespace meshwright {
namespace {

using nn::Tensor;

/// In instructions per element, and in ops.
constexpr int kMostRedoneCost = 4;
constexpr int kMostRedoneDepth = 6;
/// A value this many times smaller than another is cheap to keep in its place.
constexpr int64_t kMuchSmaller = 8;

Value withoutViews(Value value) {
  while (isa<nn::View, exec::ViewOp>(value.getDefiningOp()) || nn::widenedFrom(value)) {
    value = value.getDefiningOp()->getOperand(0);
  }
  return value;
}

bool isCheapElementwise(Operation* op) {
  auto elementwise = dyn_cast<nn::Elementwise>(op);
  return elementwise && elementwise.getCost() <= kMostRedoneCost;
}

/// A micro-batch of an input can be read again.
bool readsSource(Operation* op) {
  return isa<exec::DynamicSliceOp>(op) &&
         withoutViews(op->getOperand(0)).getDefiningOp<nn::Source>();
}

}  // namespace

Tensor TaskCutter::buildLoopEdge(Operation* op, Tensor operand, RankedTensorType type) {
  if (type.getNumElements() == 0) return builder_.fill(type, 0);
  const int64_t first = op->getAttrOfType<IntegerAttr>("first").getInt();
  const auto index = [&] {
    const auto scalar = RankedTensorType::get({}, builder_.getI64Type());
    return builder_.make<exec::MicroBatchOp>(scalar) - static_cast<double>(first);
  };
  if (isa<dist::MicroIndexOp>(op)) return index();
  if (auto take = dyn_cast<dist::MicroTakeOp>(op)) {
    Shape shape(operand.shape());
    shape[take.getDim()] = 1;
    const Tensor start = index();
    return reshape(builder_.make<exec::DynamicSliceOp>(type.clone(shape), operand.value(),
                                                       start.value(), take.getDim()),
                   type.getShape());
  }
  const int64_t buffer = bufferCount_++;
  if (auto reduction = dyn_cast<dist::MicroReduceOp>(op)) {
    const Tensor nothing =
        builder_.fill(type.getShape(), nn::identityOf(reduction.getKind(), type.getElementType()));
    builder_.create<exec::StoreOp>(nothing.value(), buffer, false, IntegerAttr());
    for (Operation* opening : takeNewOps()) unitOf_[opening] = plan_.openingOf.at(op);
    const Tensor before = builder_.make<exec::LoadOp>(type, buffer, false);
    builder_.create<exec::StoreOp>(combined(reduction.getKind(), before, operand).value(), buffer,
                                   false, IntegerAttr());
  } else {
    builder_.create<exec::StoreOp>(operand.value(), buffer, false,
                                   op->getAttrOfType<IntegerAttr>("count"), first);
  }
  // Nothing in this task reads it: later ones get a copy of the load.
  return builder_.make<exec::LoadOp>(type, buffer, false);
}

SmallVector<Operation*> TaskCutter::takeNewOps() {
  const auto first = lastAssigned_ ? std::next(lastAssigned_->getIterator()) : block_.begin();
  auto ops = llvm::to_vector(llvm::make_pointer_range(llvm::make_range(first, block_.end())));
  if (!ops.empty()) lastAssigned_ = ops.back();
  return ops;
}

void TaskCutter::assign(Operation* op) {
  const SmallVector<Operation*> ops = takeNewOps();
  const auto transfer = plan_.transfers.find(op);
  const auto* start = transfer == plan_.transfers.end()
                          ? ops.end()
                          : llvm::find_if(ops, llvm::IsaPred<exec::StartOp>);
  for (const auto* each = ops.begin(); each != ops.end(); ++each) {
    unitOf_[*each] =
        start != ops.end() && each < start ? transfer->second.sender : plan_.unitOf.at(op);
  }
  if (start != ops.end()) assignTransfer(transfer->second, cast<exec::StartOp>(*start));
}

void TaskCutter::assignTransfer(const TaskPlan::Transfer& transfer, exec::StartOp start) {
  OpBuilder at(start);
  const Location place = start.getLoc();
  const int64_t buffer = bufferCount_++;
  int64_t source = buffer;
  if (elementsIn(start.getSource()) > 0) {
    source = bufferCount_++;
    if (unitOf_.at(start.getSource().getDefiningOp()) == transfer.sender) {
      sent_.try_emplace(start.getSource(), source);
    }
    unitOf_[at.create<exec::StoreOp>(place, start.getSource(), source, true, IntegerAttr())] =
        transfer.sender;
    auto load = at.create<exec::LoadOp>(place, start.getSource().getType(), source, true);
    unitOf_[load] = transfer.start;
    start.getSourceMutable().set(load);
  }
  unitOf_[start] = transfer.start;
  auto wait = cast<exec::WaitOp>(*start->user_begin());
  at.setInsertionPoint(wait);
  unitOf_[at.create<exec::StoreOp>(place, start.getResult(), buffer, true, IntegerAttr())] =
      transfer.start;
  unitOf_[at.create<exec::FinishOp>(place, source, buffer)] = transfer.finish;
  // The wait stays until the block is cut, since its result is in use, and then reads the buffer.
  buffers_[wait.getResult()] = {buffer, true};
}

bool TaskCutter::isFree(Value value, int64_t bytes, int depth) const {
  Operation* op = withoutViews(value).getDefiningOp();
  if (op->getNumOperands() == 0 || readsSource(op) || kept_.contains(op->getResult(0)) ||
      kMuchSmaller * bytesIn(op->getResult(0)) <= bytes) {
    return true;
  }
  return depth < kMostRedoneDepth && isCheapElementwise(op) &&
         llvm::all_of(
             op->getOperands(), [&](Value operand) { return isFree(operand, bytes, depth + 1); });
}

/// Whether doing `op` again in a later task keeps less than its result would.
bool TaskCutter::isWorthRedoing(Operation* op) const {
  if (op->getNumOperands() == 0 || isa<nn::View, exec::ViewOp>(op) || readsSource(op)) return true;
  if (nn::widenedFrom(op->getResult(0))) return true;
  const int64_t bytes = bytesIn(op->getResult(0));
  return isRepeated(op) && isCheapElementwise(op) &&
         llvm::all_of(op->getOperands(), [&](Value operand) { return isFree(operand, bytes, 1); });
}

Block& TaskCutter::taskBody(int unit) {
  auto [entry, isNew] = tasks_.try_emplace(unit);
  if (isNew) {
    entry->second = OpBuilder::atBlockEnd(ranks_.getBody())
                        .create<exec::TaskOp>(ranks_.getLoc(), plan_.units[unit].name);
    entry->second.getRegion().emplaceBlock();
  }
  return *entry->second.getBody();
}

Value TaskCutter::import(Value value, int unit, OpBuilder& at) {
  if (const Value known = imported_.lookup({value, unit})) return known;
  Operation* op = value.getDefiningOp();
  Value copy;
  if (elementsIn(value) == 0 && !isa<nn::Source>(op)) {
    copy = nn::Builder(op->getLoc(), at).fill(typeOf(value), 0);
  } else if (!buffers_.contains(value) && isWorthRedoing(op)) {
    const auto operands =
        llvm::map_to_vector(op->getOperands(), [&](Value each) { return import(each, unit, at); });
    copy = at.clone(*op)->getResult(0);
    copy.getDefiningOp()->setOperands(operands);
  } else if (!buffers_.contains(value) && sent_.contains(value)) {
    copy = at.create<exec::LoadOp>(op->getLoc(), value.getType(), sent_.at(value), true);
  } else {
    const auto [entry, isNew] = buffers_.try_emplace(value, Buffer{bufferCount_, isRepeated(op)});
    const Buffer buffer = entry->second;
    if (isNew) {
      const int home = unitOf_.at(op);
      OpBuilder::atBlockEnd(&taskBody(home))
          .create<exec::StoreOp>(op->getLoc(), imported_.at({value, home}), bufferCount_++,
                                 buffer.isEach, IntegerAttr());
    }
    copy = at.create<exec::LoadOp>(op->getLoc(), value.getType(), buffer.number, buffer.isEach);
  }
  imported_[{value, unit}] = copy;
  return copy;
}

void TaskCutter::cut(exec::RankClassOp ranks, StringRef label) {
  ranks_ = ranks;
  for (Operation& op : block_) {
    for (const Value operand : op.getOperands()) {
      if (unitOf_.at(operand.getDefiningOp()) != unitOf_.at(&op))
        kept_.insert(withoutViews(operand));
    }
  }
  for (Operation& op : block_) {
    if (op.getNumResults() == 1 && isa<exec::WaitOp>(op) && buffers_.contains(op.getResult(0)))
      continue;
    const int unit = unitOf_.at(&op);
    if (isa<nn::Source>(op) && imported_.contains({op.getResult(0), unit})) continue;
    OpBuilder at = OpBuilder::atBlockEnd(&taskBody(unit));
    const auto operands =
        llvm::map_to_vector(op.getOperands(), [&](Value each) { return import(each, unit, at); });
    Operation* copy = at.clone(op);
    copy->setOperands(operands);
    for (auto [result, own] : llvm::zip_equal(op.getResults(), copy->getResults()))
      imported_[{result, unit}] = own;
  }

  DenseMap<Operation*, int64_t> positions;
  for (exec::TaskOp task : ranks.getOps<exec::TaskOp>()) {
    if (task.getBody() != &block_) positions.try_emplace(task, positions.size());
  }
  Shape called;
  Shape microBatches;
  for (const TaskPlan::Call& call : plan_.calls) {
    using Who = TaskPlan::Call::Who;
    const auto task = tasks_.find(call.unit);
    if (task == tasks_.end() ||
        (call.who != Who::All &&
         call.destination.getCoordinatesOf(rank_).has_value() != (call.who == Who::Receivers))) {
      continue;
    }
    called.push_back(positions.at(task->second));
    microBatches.push_back(call.microBatch);
  }
  OpBuilder::atBlockEnd(ranks.getBody())
      .create<exec::ScheduleOp>(ranks.getLoc(), label, called, microBatches, DenseI64ArrayAttr());
  block_.getParentOp()->erase();
}

}  // namespace meshwright
