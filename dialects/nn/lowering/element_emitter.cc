#include "dialects/nn/lowering/element_emitter.h"

#include "dialects/nn/ops.h"
#include "dialects/nn/precision.h"

namespace meshwright::nn {

Lanes ElementEmitter::constant(TypedAttr value) {
  if (isHalf(value.getType())) {
    value = scalarAttr(builder_.getF32Type(), cast<FloatAttr>(value).getValueAsDouble());
  }
  return {*this, builder_.create<arith::ConstantOp>(value)};
}

Lanes ElementEmitter::round(Lanes x, Type half) {
  FloatAttr known;
  if (!matchPattern(x.value(), m_Constant(&known))) return x;
  return constant(scalarAttr(half, known.getValueAsDouble()));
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
    const Lanes result = op.emitLanes(operands);
    return isHalf(tensor) ? round(result, typeOf(tensor).getElementType()) : result;
  }
  // Asking for coordinates would split the loops, and leave a short last dimension to the lanes.
  if (auto fill = tensor.getDefiningOp<FillOp>()) return fill.emitElement(*this, {});
  if (auto op = tensor.getDefiningOp<Indexed>()) {
    return op.emitElement(*this, space_.delinearize(flat, shapeOf(tensor)));
  }
  return opaqueElement(tensor, flat);
}

}  // namespace meshwright::nn
