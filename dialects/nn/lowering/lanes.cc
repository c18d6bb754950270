#include "dialects/nn/lowering/lanes.h"

#include <cmath>

#include "dialects/nn/lowering/element_emitter.h"
#include "dialects/nn/precision.h"

namespace meshwright::nn {
namespace {

template <typename FloatOp, typename IntegerOp>
Lanes emitForType(Lanes a, Lanes b) {
  return a.isFloat() ? emit<FloatOp>(a, b) : emit<IntegerOp>(a, b);
}

template <typename Op>
Lanes emitCast(Lanes x, Type elementType) {
  auto vector = dyn_cast<VectorType>(x.value().getType());
  const Type type = vector ? vector.clone(elementType) : elementType;
  return {x.emitter(), x.builder().createOrFold<Op>(type, x.value())};
}

/// What does not fit would be poison, which may even pass an index check. It becomes the lowest
/// integer instead, as on x86, where narrow integers also go by way of 32 bits.
Lanes truncated(Lanes x, Type integer) {
  const unsigned bits = std::max(32U, integer.getIntOrFloatBitWidth());
  const Type wide = x.builder().getIntegerType(bits);
  const double bound = std::ldexp(1.0, static_cast<int>(bits) - 1);
  const Lanes fits = (x > -bound) & (x < bound);
  return convert(emitCast<arith::FPToSIOp>(select(fits, x, -bound), wide), integer);
}

}  // namespace

ImplicitLocOpBuilder& Lanes::builder() const { return emitter_->builder(); }

Lanes Lanes::filled(double number) const {
  return emitter_->constant(scalarAttr(elementType(), number));
}

Value Lanes::widenedFor(ArrayRef<Lanes> others) const {
  const bool allUniform = llvm::all_of(others, [](Lanes other) { return other.isUniform(); });
  return isUniform() && !allUniform ? emitter_->splat(value_) : value_;
}

Lanes operator+(Lanes a, Lanes b) { return emitForType<arith::AddFOp, arith::AddIOp>(a, b); }
Lanes operator-(Lanes a, Lanes b) { return emitForType<arith::SubFOp, arith::SubIOp>(a, b); }
Lanes operator*(Lanes a, Lanes b) { return emitForType<arith::MulFOp, arith::MulIOp>(a, b); }
Lanes operator-(Lanes a) { return a.isFloat() ? emit<arith::NegFOp>(a) : 0 - a; }

Lanes operator/(Lanes a, Lanes b) {
  if (a.isFloat()) return emit<arith::DivFOp>(a, b);
  // Dividing by 0, or the lowest integer by -1, traps. Multiplying gives the defined results.
  const Lanes mayTrap = (b >= -1) & (b <= 0);
  return select(mayTrap, a * b, emit<arith::DivSIOp>(a, select(mayTrap, 1, b)));
}

Lanes operator&(Lanes a, Lanes b) {
  if (!a || !b) return a ? a : b;
  return emit<arith::AndIOp>(a, b);
}

Lanes compare(Comparison kind, Lanes a, Lanes b) {
  using F = arith::CmpFPredicate;
  using I = arith::CmpIPredicate;
  constexpr std::array kFloat{F::OEQ, F::UNE, F::OLT, F::OLE, F::OGT, F::OGE};
  constexpr std::array kSigned{I::eq, I::ne, I::slt, I::sle, I::sgt, I::sge};
  constexpr std::array kBoolean{I::eq, I::ne, I::ult, I::ule, I::ugt, I::uge};
  const auto which = static_cast<size_t>(kind);
  const Value lhs = a.widenedFor(b);
  const Value rhs = b.widenedFor(a);
  if (a.isFloat()) {
    return {a.emitter(), a.builder().createOrFold<arith::CmpFOp>(kFloat[which], lhs, rhs)};
  }
  const I predicate = a.elementType().isInteger(1) ? kBoolean[which] : kSigned[which];
  return {a.emitter(), a.builder().createOrFold<arith::CmpIOp>(predicate, lhs, rhs)};
}

Lanes select(Lanes condition, Lanes a, Lanes b) { return emit<arith::SelectOp>(condition, a, b); }

Lanes convert(Lanes x, Type elementType) {
  if (isHalf(elementType)) {
    return x.emitter().round(convert(x, x.builder().getF32Type()), elementType);
  }
  const Type from = x.elementType();
  if (from == elementType) return x;
  if (elementType.isInteger(1)) return compare(Comparison::Ne, x, x.filled(0));
  if (from.isInteger(1)) return select(x, x.emitter().constant(scalarAttr(elementType, 1)), 0);
  const bool toFloat = isa<FloatType>(elementType);
  if (x.isFloat() != toFloat) {
    return toFloat ? emitCast<arith::SIToFPOp>(x, elementType) : truncated(x, elementType);
  }
  if (from.getIntOrFloatBitWidth() < elementType.getIntOrFloatBitWidth()) {
    return toFloat ? emitCast<arith::ExtFOp>(x, elementType)
                   : emitCast<arith::ExtSIOp>(x, elementType);
  }
  return toFloat ? emitCast<arith::TruncFOp>(x, elementType)
                 : emitCast<arith::TruncIOp>(x, elementType);
}

Lanes combine(Reduction kind, Lanes a, Lanes b) {
  if (kind == Reduction::Sum) return a + b;
  if (kind == Reduction::Prod) return a * b;
  if (kind == Reduction::Max) return emitForType<arith::MaximumFOp, arith::MaxSIOp>(a, b);
  return emitForType<arith::MinimumFOp, arith::MinSIOp>(a, b);
}

std::array<Lanes, 3> firstThree(ArrayRef<Lanes> operands) {
  std::array<Lanes, 3> three;
  llvm::copy(operands.take_front(3), three.begin());
  return three;
}

}  // namespace meshwright::nn
