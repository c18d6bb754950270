#include "dialects/nn/lowering/element_emitter.h"

#include "dialects/nn/interfaces.h"

namespace meshwright::nn {

Lanes ElementEmitter::constant(TypedAttr value) {
  return {*this, builder_.create<arith::ConstantOp>(value)};
}

Lanes ElementEmitter::element(Value tensor, const Index& flat) {
  const auto known = memo_.find({tensor.getAsOpaquePointer(), flat});
  if (known != memo_.end()) return known->second;
  const Lanes value = isStored(tensor) ? opaqueElement(tensor, flat) : lower(tensor, flat);
  remember(tensor, flat, value);
  return value;
}

Lanes ElementEmitter::lower(Value tensor, const Index& flat) {
  if (auto view = tensor.getDefiningOp<View>()) {
    return element(view->getOperand(0),
                   space_.throughView(flat, shapeOf(tensor), view.getStrides()));
  }
  if (auto op = tensor.getDefiningOp<Elementwise>()) {
    SmallVector<Lanes> operands;
    for (Value operand : op->getOperands()) operands.push_back(element(operand, flat));
    return op.emitLanes(operands);
  }
  if (auto op = tensor.getDefiningOp<Indexed>()) {
    return op.emitElement(*this, space_.delinearize(flat, shapeOf(tensor)));
  }
  return opaqueElement(tensor, flat);
}

}  // namespace meshwright::nn
