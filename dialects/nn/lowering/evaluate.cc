#include "dialects/nn/lowering/evaluate.h"

#include "dialects/limits.h"
#include "dialects/nn/ops.h"
#include "dialects/nn/precision.h"

namespace meshwright::nn {
namespace {

/// Every index is a number here, so every emitted op folds.
class Evaluator final : public ElementEmitter {
 public:
  Evaluator(ImplicitLocOpBuilder& builder, IndexSpace& space, int64_t& stepsLeft)
      : ElementEmitter(builder, space), stepsLeft_(stepsLeft) {}

  TypedAttr evaluate(Value tensor, int64_t flat) {
    TypedAttr value;
    matchPattern(element(tensor, {flat}).value(), m_Constant(&value));
    if (unknown_ || !value) return nullptr;
    if (!isHalf(tensor)) return value;
    return scalarAttr(typeOf(tensor).getElementType(), cast<FloatAttr>(value).getValueAsDouble());
  }

  Lanes load(Value tensor, const Index& flat, Lanes predicate) override {
    if (!step() || (predicate && matchPattern(predicate.value(), m_Zero()))) return zeroOf(tensor);
    if (!flat.terms.empty() || flat.constant < 0 || flat.constant >= elementsIn(tensor)) {
      return giveUp(tensor);
    }
    return element(tensor, flat);
  }

  Lanes valueOf(const Index& index) override { return integer(index.constant); }

  Lanes checkIndex(Operation* op, Lanes index, int64_t bound) override {
    if (matchPattern(((index >= 0) & (index < integer(bound))).value(), m_One())) return index;
    unknown_ = true;
    return integer(0);
  }

  Value splat(Value scalar) override { return scalar; }

  Carried repeat(int64_t /*count*/, Carried initial, Body /*body*/) override {
    unknown_ = true;
    return initial;
  }

 private:
  /// False once there is no point in going on.
  bool step() {
    unknown_ |= stepsLeft_ == 0;
    if (!unknown_) --stepsLeft_;
    return !unknown_;
  }

  bool isStored(Value /*tensor*/) override { return !step(); }

  Lanes opaqueElement(Value tensor, const Index& flat) override {
    if (unknown_) return zeroOf(tensor);
    if (auto listed = tensor.getDefiningOp<ConstantOp>()) {
      return constant(cast<TypedAttr>(listed.getValue().getValues<Attribute>()[flat.constant]));
    }
    if (auto reduction = tensor.getDefiningOp<ReduceOp>()) return reduce(reduction, flat);
    return giveUp(tensor);
  }

  Lanes reduce(ReduceOp op, const Index& flat) {
    Lanes total = constant(identityOf(op.getKind(), op.getType().getElementType()));
    const int64_t count = elementsIn(pick(shapeOf(op.getInput()), op.getDims()));
    if (count > stepsLeft_) stepsLeft_ = 0;
    for (int64_t i = 0; i < count && step(); ++i) {
      const Index source = reducedElement(space(), op, flat, {i});
      total = combine(op.getKind(), total, element(op.getInput(), source));
    }
    return total;
  }

  Lanes zeroOf(Value tensor) { return constant(scalarAttr(typeOf(tensor).getElementType(), 0)); }

  Lanes giveUp(Value tensor) {
    unknown_ = true;
    return zeroOf(tensor);
  }

  int64_t& stepsLeft_;
  bool unknown_ = false;
};

/// The first `count` elements, or fewer if one is unknown.
SmallVector<Attribute> evaluateElements(Value tensor, int64_t count, int64_t& stepsLeft) {
  Block scratch;
  auto builder = ImplicitLocOpBuilder(tensor.getLoc(), tensor.getContext());
  builder.setInsertionPointToEnd(&scratch);
  IndexSpace space;
  Evaluator evaluator(builder, space, stepsLeft);
  SmallVector<Attribute> elements;
  for (int64_t flat = 0; flat < count; ++flat) {
    const TypedAttr element = evaluator.evaluate(tensor, flat);
    if (!element) break;
    elements.push_back(element);
  }
  return elements;
}

}  // namespace

DenseElementsAttr evaluateConstant(Value tensor) {
  int64_t stepsLeft = limits::kMostEvaluationSteps;
  return evaluateConstant(tensor, stepsLeft);
}

DenseElementsAttr evaluateConstant(Value tensor, int64_t& stepsLeft) {
  const SmallVector<Attribute> elements = evaluateElements(tensor, elementsIn(tensor), stepsLeft);
  if (std::ssize(elements) != elementsIn(tensor)) return nullptr;
  return DenseElementsAttr::get(typeOf(tensor), elements);
}

TypedAttr evaluateFirstElement(Value tensor) {
  int64_t stepsLeft = limits::kMostEvaluationSteps;
  const SmallVector<Attribute> elements =
      evaluateElements(tensor, std::min<int64_t>(1, elementsIn(tensor)), stepsLeft);
  return elements.empty() ? nullptr : cast<TypedAttr>(elements[0]);
}

}  // namespace meshwright::nn
