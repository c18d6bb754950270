#include "passes/codegen/fusion/stage_element.h"

namespace meshwright {

using nn::Index;

int64_t reducedCount(nn::ReduceOp op) {
  return elementsIn(nn::pick(shapeOf(op.getInput()), op.getDims()));
}

int64_t rowLength(Value stage, int64_t rows) {
  auto reduction = stage.getDefiningOp<nn::ReduceOp>();
  return reduction ? reducedCount(reduction) : elementsIn(stage) / rows;
}

nn::Lanes stageElement(nn::ElementEmitter& emitter, Value stage, int64_t rows, const Index& row,
                       const Index& column) {
  if (auto reduction = stage.getDefiningOp<nn::ReduceOp>()) {
    return emitter.element(reduction.getInput(),
                           nn::reducedElement(emitter.space(), reduction, row, column));
  }
  return emitter.lower(stage, (row * rowLength(stage, rows)) + column);
}

ScanShape ScanShape::of(nn::CumsumOp op) {
  const ArrayRef<int64_t> shape = op.getType().getShape();
  return {elementsIn(shape.take_front(op.getDim())), shape[op.getDim()],
          elementsIn(shape.drop_front(op.getDim() + 1))};
}

ScatterShape ScatterShape::of(nn::ScatterAddOp op) {
  const ArrayRef<int64_t> shape = op.getType().getShape();
  return {elementsIn(shape.take_front(op.getDim())),
          elementsIn(shapeOf(op.getIndices()).drop_front(op.getBatchDims())), shape[op.getDim()],
          elementsIn(shape.drop_front(op.getDim() + 1))};
}

Index ScatterShape::target(nn::ElementEmitter& emitter, nn::ScatterAddOp op, const Index& slab,
                           const Index& update) const {
  const int64_t batches = elementsIn(op.getType().getShape().take_front(op.getBatchDims()));
  const Index batch = emitter.space().divide(slab, outer / batches).first;
  const nn::Lanes index = emitter.element(op.getIndices(), (batch * updates) + update);
  return emitter.space().data(emitter.checkIndex(op, index, bound).value(), bound);
}

nn::Lanes ScatterShape::addend(nn::ElementEmitter& emitter, nn::ScatterAddOp op, const Index& slab,
                               const Index& update, const Index& column) const {
  return emitter.element(op.getUpdates(), (((slab * updates) + update) * inner) + column);
}

}  // namespace meshwright
