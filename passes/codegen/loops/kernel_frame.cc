#include "passes/codegen/loops/kernel_frame.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "passes/codegen/fusion/stage_element.h"
#include "passes/codegen/fusion/stages.h"
#include "passes/codegen/fusion/tracer.h"

namespace meshwright {

using nn::Index;
using nn::Lanes;

SmallVector<Value> KernelFrame::operands() {
  SmallVector<Value> tensors(kernel_.getArguments());
  llvm::append_range(tensors, kernel_.front().getTerminator()->getOperands());
  return tensors;
}

SmallVector<Value> KernelFrame::scratchStages() const {
  SmallVector<Value> stages;
  for (const Schedule::Loop& loop : schedule_.loops) {
    llvm::copy_if(loop.stages, std::back_inserter(stages), [&](Value stage) {
      return !emitter_.isPlaced(stage) && schedule_.needsScratch(stage);
    });
  }
  return stages;
}

void KernelFrame::placeRow(Value stage, Value memory, Lanes row) {
  // Shifted back by the rows before, so that it is indexed like the whole tensor.
  const Lanes shift = row * emitter_.integer(-rowLength(stage, schedule_.rows));
  emitter_.place(stage, emitter_.address(memory, typeOf(stage).getElementType(), shift.value()));
}

SmallVector<Shape> KernelFrame::refine(const Schedule::Loop& loop, int64_t length) {
  const auto body = [&](nn::ElementEmitter& tracer, ArrayRef<Index> at) {
    for (const Value stage : loop.stages) schedule_.element(tracer, stage, at[0], at[1]);
  };
  return refineLoops(kernel_.getContext(), {schedule_.rows, length}, body);
}

KernelFrame::Carried KernelFrame::emitStages(const Schedule::Loop& loop, const Index& row,
                                             const Index& column, Carried totals) {
  SmallVector<std::pair<Value, Lanes>> computed;
  auto* total = totals.begin();
  for (const Value stage : loop.stages) {
    const Lanes value = schedule_.element(emitter_, stage, row, column);
    if (auto reduction = stage.getDefiningOp<nn::ReduceOp>()) {
      *total = accumulate(reduction, *total, value);
      ++total;
    } else {
      emitter_.hold(stage, value);
      computed.emplace_back(stage, value);
    }
  }
  for (auto [stage, value] : computed) {
    if (emitter_.isPlaced(stage)) {
      emitter_.store(stage, schedule_.position(space_, stage, row, column), value);
    }
    if (loop.length > 1 || schedule_.kind != Schedule::Kind::Rows) emitter_.hold(stage, {});
  }
  return totals;
}

void KernelFrame::emitScanRun(nn::CumsumOp op, const Index& slab, const Index& column,
                              int64_t width) {
  const ScanShape shape = ScanShape::of(op);
  const auto add = [&](const Index& step, const Carried& before) -> Carried {
    const Index flat = shape.at(slab, step, column);
    const Lanes total = before[0] + emitter_.element(op.getInput(), flat);
    emitter_.store(op, flat, total);
    return {total};
  };
  emitter_.forEach(shape.length, {emitter_.widen(zeroOf(op), width)}, add);
}

void KernelFrame::startScatter(function_ref<void(Filler)> fill) {
  const Value scatter = schedule_.lead;
  const Value sum = schedule_.loops[0].stages.back();
  if (sum == scatter) return fill([&](const Index&) { return zeroOf(scatter); });
  const Value base = scatterBase(scatter, sum);
  emitter_.place(scatter, emitter_.placeOf(sum));
  // Launches share a kernel, and only some may work in place.
  const Value differs = builder_.create<LLVM::ICmpOp>(
      LLVM::ICmpPredicate::ne, emitter_.placeOf(base), emitter_.placeOf(sum));
  emitter_.when({emitter_, differs},
                [&] { fill([&](const Index& flat) { return emitter_.load(base, flat, {}); }); });
}

Lanes KernelFrame::zeroOf(Value tensor) {
  return emitter_.constant(nn::scalarAttr(typeOf(tensor).getElementType(), 0));
}

Lanes KernelFrame::identityOf(nn::ReduceOp op, int64_t width) {
  // Sums run in float64. Terms that cancel, such as an L1 loss's gradients, then give an exact zero
  // and not noise, which AdamW would turn into a step.
  Type type = op.getType().getElementType();
  if (type.isF32() && op.getKind() == nn::Reduction::Sum) type = builder_.getF64Type();
  return emitter_.widen(emitter_.constant(nn::identityOf(op.getKind(), type)), width);
}

SmallVector<nn::ReduceOp> reductionsOf(const Schedule::Loop& loop) {
  SmallVector<nn::ReduceOp> reductions;
  for (const Value stage : loop.stages) {
    if (auto reduction = stage.getDefiningOp<nn::ReduceOp>()) reductions.push_back(reduction);
  }
  return reductions;
}

Lanes accumulate(nn::ReduceOp op, Lanes total, Lanes value) {
  return combine(op.getKind(), total, convert(value, total.elementType()));
}

Lanes finish(nn::ReduceOp op, Lanes total) { return convert(total, op.getType().getElementType()); }

}  // namespace meshwright
