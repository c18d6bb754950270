#include "passes/codegen/cpu/vector_maths.h"

#include <numbers>

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace meshwright {
namespace {

using Compare = arith::CmpFPredicate;

// Half of pi in two parts. The first has 30 bits, so that its multiples below this limit are exact.
constexpr double kQuarterTurnHigh = 0x1.921fb54p+0;
constexpr double kQuarterTurnLow = 0x1.10b4611a62633p-30;
constexpr double kLargestReduced = 0x1p22;
/// Adding it leaves the nearest integer in the last bits.
constexpr double kRounder = 0x1.8p52;

// Taylor's coefficients by the square, the highest first. They suffice up to an eighth of a turn.
constexpr std::array kSineOverX{1.0 / 362880, -1.0 / 5040, 1.0 / 120, -1.0 / 6, 1.0};
constexpr std::array kCosine{-1.0 / 3628800, 1.0 / 40320, -1.0 / 720, 1.0 / 24, -1.0 / 2, 1.0};

class Expansion {
 public:
  explicit Expansion(Operation* op) : op_(op), builder_(op->getLoc(), op), x_(op->getOperand(0)) {}

  void replace() {
    op_->getResult(0).replaceAllUsesWith(isa<math::Log1pOp>(op_) ? log1p() : sineOrCosine());
    op_->erase();
  }

 private:
  template <typename Op, typename... Arguments>
  Value make(Arguments... arguments) {
    return builder_.create<Op>(arguments...)->getResult(0);
  }

  Type lanesOf(Type element) const {
    auto vector = dyn_cast<VectorType>(x_.getType());
    return vector ? vector.clone(element) : element;
  }

  Value constant(TypedAttr number) {
    auto vector = dyn_cast<VectorType>(lanesOf(number.getType()));
    return make<arith::ConstantOp>(vector ? TypedAttr(DenseElementsAttr::get(vector, number))
                                          : number);
  }
  Value single(double number) {
    return constant(builder_.getF32FloatAttr(static_cast<float>(number)));
  }
  Value wide(double number) { return constant(builder_.getF64FloatAttr(number)); }
  Value integer(int32_t number) { return constant(builder_.getI32IntegerAttr(number)); }

  Value polynomial(ArrayRef<double> coefficients, Value at) {
    Value total = single(coefficients.front());
    for (const double coefficient : coefficients.drop_front()) {
      const Value scaled = make<arith::MulFOp>(total, at);
      total = make<arith::AddFOp>(scaled, single(coefficient));
    }
    return total;
  }

  Value hasBit(Value number, int32_t bit) {
    const Value masked = make<arith::AndIOp>(number, integer(bit));
    return make<arith::CmpIOp>(arith::CmpIPredicate::ne, masked, integer(0));
  }

  Value sineOrCosine() {
    const Value x = make<arith::ExtFOp>(lanesOf(builder_.getF64Type()), x_);
    const Value scaled = make<arith::MulFOp>(x, wide(2 * std::numbers::inv_pi));
    const Value shifted = make<arith::AddFOp>(scaled, wide(kRounder));
    const Value turns = make<arith::SubFOp>(shifted, wide(kRounder));
    Value rest = x;
    for (const double part : {kQuarterTurnHigh, kQuarterTurnLow}) {
      rest = make<arith::SubFOp>(rest, make<arith::MulFOp>(turns, wide(part)));
    }
    rest = make<arith::TruncFOp>(x_.getType(), rest);
    Value quadrant =
        make<arith::TruncIOp>(lanesOf(builder_.getI32Type()),
                              make<arith::BitcastOp>(lanesOf(builder_.getI64Type()), shifted));
    if (isa<math::CosOp>(op_)) quadrant = make<arith::AddIOp>(quadrant, integer(1));

    const Value square = make<arith::MulFOp>(rest, rest);
    const Value sine = make<arith::MulFOp>(rest, polynomial(kSineOverX, square));
    const Value cosine = polynomial(kCosine, square);
    const Value magnitude = make<arith::SelectOp>(hasBit(quadrant, 1), cosine, sine);
    const Value negated = make<arith::NegFOp>(magnitude);
    return unlessLarge(make<arith::SelectOp>(hasBit(quadrant, 2), negated, magnitude));
  }

  /// Large arguments go to libm. A lane's result does not depend on its neighbours.
  Value unlessLarge(Value usual) {
    const Value size = make<math::AbsFOp>(x_);
    const Value isLarge = make<arith::CmpFOp>(Compare::OGT, size, single(kLargestReduced));
    const Value isAnyLarge = isa<VectorType>(x_.getType())
                                 ? make<vector::ReductionOp>(vector::CombiningKind::OR, isLarge)
                                 : isLarge;
    auto choice = builder_.create<scf::IfOp>(x_.getType(), isAnyLarge, /*withElseRegion=*/true);
    builder_.setInsertionPointToStart(choice.thenBlock());
    const Value exact = builder_.clone(*op_)->getResult(0);
    builder_.create<scf::YieldOp>(make<arith::SelectOp>(isLarge, exact, usual));
    builder_.setInsertionPointToStart(choice.elseBlock());
    builder_.create<scf::YieldOp>(usual);
    return choice.getResult(0);
  }

  /// The sum with 1 is rounded, and the ratio makes up for that.
  Value log1p() {
    const Value sum = make<arith::AddFOp>(x_, single(1));
    const Value kept = make<arith::SubFOp>(sum, single(1));
    const Value ratio = make<arith::DivFOp>(x_, kept);
    const Value usual = make<arith::MulFOp>(make<math::LogOp>(sum), ratio);
    const Value isTiny = make<arith::CmpFOp>(Compare::OEQ, kept, single(0));
    const Value isInfinite =
        make<arith::CmpFOp>(Compare::OEQ, x_, single(std::numeric_limits<double>::infinity()));
    return make<arith::SelectOp>(make<arith::OrIOp>(isTiny, isInfinite), x_, usual);
  }

  Operation* op_;
  ImplicitLocOpBuilder builder_;
  Value x_;
};

}  // namespace

void expandVectorMaths(ModuleOp kernels) {
  SmallVector<Operation*> ops;
  kernels.walk([&](Operation* op) {
    if (isa<math::SinOp, math::CosOp, math::Log1pOp>(op) &&
        getElementTypeOrSelf(op->getResult(0)).isF32()) {
      ops.push_back(op);
    }
  });
  for (Operation* op : ops) Expansion(op).replace();
}

}  // namespace meshwright
