#include "dialects/nn/lowering/taps.h"
#include "dialects/nn/ops.h"

namespace meshwright::nn {
namespace {

using Carried = ElementEmitter::Carried;

template <typename Op>
Sliding slidingOf(Op op) {
  return {Shape(op.getWindow()), Shape(op.getStrides()), Shape(op.getDilations()),
          Shape(op.getPadding())};
}

template <typename Op>
LogicalResult verifyWindowOp(Op op, Value taps = nullptr, Value narrow = nullptr) {
  const Sliding sliding = slidingOf(op);
  if (failed(sliding.verify(op))) return failure();
  const ArrayRef<int64_t> from = shapeOf(op.getInput());
  const ArrayRef<int64_t> to = op.getType().getShape();
  if (from.size() != to.size() || std::ssize(from) < sliding.rank() ||
      from.drop_back(sliding.rank()) != to.drop_back(sliding.rank())) {
    return op.emitOpError() << "can change only the last " << sliding.rank()
                            << " dimensions, but turns " << listText(from) << " into "
                            << listText(to);
  }
  int64_t count = 1;
  for (const int64_t size : sliding.window) count = std::min(count * size, Sliding::kLargest + 1);
  if (count > Sliding::kLargest) {
    return op.emitOpError() << "has more than " << Sliding::kLargest << " taps in its window of "
                            << listText(sliding.window);
  }
  if (!taps || shapeOf(taps) == shapeOf(narrow)) return success();
  return op.emitOpError() << "needs a tap for each of " << listText(shapeOf(narrow))
                          << " windows, but has " << listText(shapeOf(taps));
}

template <typename Op>
FactorRule ruleOf(Op op, unsigned wide, ArrayRef<unsigned> narrow) {
  const int64_t rank = op.getType().getRank();
  const Sliding sliding = slidingOf(op);
  FactorRule rule = FactorRule::elementwise(op, range(rank - sliding.rank(), rank));
  sliding.addWindows(rule, op, wide, narrow);
  return rule;
}

template <typename Op>
Shape batchedShape(Op op, Tensor operand, int64_t lead) {
  return joined(operand.shape().take_front(lead), op.getType().getShape());
}

template <typename Op>
Value fillIfEmpty(Op op, Builder& builder, double number) {
  return elementsIn(op.getInput()) == 0 ? builder.fill(op.getType(), number).value() : nullptr;
}

}  // namespace

LogicalResult WindowSumOp::verify() { return verifyWindowOp(*this); }
FactorRule WindowSumOp::getFactorRule() { return ruleOf(*this, 0, {1}).linearIn({{0}}); }
Value WindowSumOp::simplify(Builder& builder) { return fillIfEmpty(*this, builder, 0); }

Tensor WindowSumOp::buildPiece(Piece& piece) {
  return windowSum(piece.operand(0), piece.type().getShape(), slidingOf(*this).within(piece));
}

Tensor WindowSumOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return windowSum(operands[0], batchedShape(*this, operands[0], lead), slidingOf(*this));
}

Tensor WindowSumOp::pullback(unsigned /*operand*/, Tensor g) {
  return windowSpread(g, shapeOf(getInput()), slidingOf(*this));
}

Lanes WindowSumOp::emitElement(ElementEmitter& emitter, ArrayRef<Index> coordinates) {
  const Taps taps = Taps::ofWindow(emitter, slidingOf(*this), coordinates, shapeOf(getInput()));
  return taps.sum(getType().getElementType(),
                  [&](const Tap& tap) { return emitter.load(getInput(), tap.flat, tap.present); });
}

LogicalResult WindowSpreadOp::verify() { return verifyWindowOp(*this); }
FactorRule WindowSpreadOp::getFactorRule() { return ruleOf(*this, 1, {0}).linearIn({{0}}); }
Value WindowSpreadOp::simplify(Builder& builder) { return fillIfEmpty(*this, builder, 0); }

Tensor WindowSpreadOp::buildPiece(Piece& piece) {
  return windowSpread(piece.operand(0), piece.type().getShape(), slidingOf(*this).within(piece));
}

Tensor WindowSpreadOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return windowSpread(operands[0], batchedShape(*this, operands[0], lead), slidingOf(*this));
}

Tensor WindowSpreadOp::pullback(unsigned /*operand*/, Tensor g) {
  return windowSum(g, shapeOf(getInput()), slidingOf(*this));
}

Lanes WindowSpreadOp::emitElement(ElementEmitter& emitter, ArrayRef<Index> coordinates) {
  const Taps taps = Taps::onElement(emitter, slidingOf(*this), coordinates, shapeOf(getInput()));
  return taps.sum(getType().getElementType(),
                  [&](const Tap& tap) { return emitter.load(getInput(), tap.flat, tap.present); });
}

LogicalResult WindowArgmaxOp::verify() { return verifyWindowOp(*this); }
FactorRule WindowArgmaxOp::getFactorRule() { return ruleOf(*this, 0, {1}); }
Value WindowArgmaxOp::simplify(Builder& builder) { return fillIfEmpty(*this, builder, -1); }

Tensor WindowArgmaxOp::buildPiece(Piece& piece) {
  return windowArgmax(piece.operand(0), piece.type().getShape(), slidingOf(*this).within(piece));
}

Tensor WindowArgmaxOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return windowArgmax(operands[0], batchedShape(*this, operands[0], lead), slidingOf(*this));
}

Lanes WindowArgmaxOp::emitElement(ElementEmitter& emitter, ArrayRef<Index> coordinates) {
  const Taps taps = Taps::ofWindow(emitter, slidingOf(*this), coordinates, shapeOf(getInput()));
  const Type tapType = getType().getElementType();
  const Carried none{emitter.constant(scalarAttr(tapType, -1)),
                     emitter.constant(scalarAttr(typeOf(getInput()).getElementType(), 0))};
  return taps.fold(none, [&](const Tap& tap, const Carried& best) {
    const Lanes value = emitter.load(getInput(), tap.flat, tap.present);
    const Lanes isNan = compare(Comparison::Ne, value, value);
    const Lanes wins =
        tap.present & emit<arith::OrIOp>(emit<arith::OrIOp>(value > best[1], isNan), best[0] < 0);
    return Carried{select(wins, convert(emitter.valueOf(tap.number), tapType), best[0]),
                   select(wins, value, best[1])};
  })[0];
}

LogicalResult WindowPickOp::verify() { return verifyWindowOp(*this, getTaps(), getResult()); }
FactorRule WindowPickOp::getFactorRule() { return ruleOf(*this, 0, {1, 2}).linearIn({{0}}); }
Value WindowPickOp::simplify(Builder& builder) { return fillIfEmpty(*this, builder, 0); }

Tensor WindowPickOp::buildPiece(Piece& piece) {
  const Tensor wide = piece.operand(0);
  return windowPick(wide, piece.operand(1), slidingOf(*this).within(piece));
}

Tensor WindowPickOp::batched(ArrayRef<Tensor> operands, int64_t /*lead*/) {
  return windowPick(operands[0], operands[1], slidingOf(*this));
}

Tensor WindowPickOp::pullback(unsigned /*operand*/, Tensor g) {
  return windowPlace(g, g.builder()(getTaps()), shapeOf(getInput()), slidingOf(*this));
}

Lanes WindowPickOp::emitElement(ElementEmitter& emitter, ArrayRef<Index> coordinates) {
  const Lanes number = emitter.load(getTaps(), linearize(coordinates, shapeOf(getTaps())), {});
  const Tap tap =
      Taps::ofWindow(emitter, slidingOf(*this), coordinates, shapeOf(getInput())).numbered(number);
  return emitter.load(getInput(), tap.flat, tap.present);
}

LogicalResult WindowPlaceOp::verify() { return verifyWindowOp(*this, getTaps(), getInput()); }
FactorRule WindowPlaceOp::getFactorRule() { return ruleOf(*this, 2, {0, 1}).linearIn({{0}}); }
Value WindowPlaceOp::simplify(Builder& builder) { return fillIfEmpty(*this, builder, 0); }

Tensor WindowPlaceOp::buildPiece(Piece& piece) {
  const Tensor narrow = piece.operand(0);
  return windowPlace(narrow, piece.operand(1), piece.type().getShape(),
                     slidingOf(*this).within(piece));
}

Tensor WindowPlaceOp::batched(ArrayRef<Tensor> operands, int64_t lead) {
  return windowPlace(operands[0], operands[1], batchedShape(*this, operands[0], lead),
                     slidingOf(*this));
}

Tensor WindowPlaceOp::pullback(unsigned /*operand*/, Tensor g) {
  return windowPick(g, g.builder()(getTaps()), slidingOf(*this));
}

Lanes WindowPlaceOp::emitElement(ElementEmitter& emitter, ArrayRef<Index> coordinates) {
  const Taps taps = Taps::onElement(emitter, slidingOf(*this), coordinates, shapeOf(getInput()));
  return taps.sum(getType().getElementType(), [&](const Tap& tap) {
    const Lanes chosen = emitter.load(getTaps(), tap.flat, tap.present);
    const Lanes own = convert(emitter.valueOf(tap.number), chosen.elementType());
    return select(equal(chosen, own), emitter.load(getInput(), tap.flat, tap.present), 0);
  });
}

}  // namespace meshwright::nn
