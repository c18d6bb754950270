// LaneEmitter's 16-bit floats. Memory holds their bits and lanes their values in float32, so LLVM
// never computes in those types, for which it would call a library for each element.
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "passes/codegen/loops/lane_emitter.h"

namespace meshwright {
namespace {

using nn::Lanes;

constexpr int kDroppedBits = 16;
constexpr int kQuietBrainNan = 0x7fc0;

template <typename Op>
Lanes castTo(Type element, Lanes x) {
  auto vector = dyn_cast<VectorType>(x.value().getType());
  return {x.emitter(), x.builder().create<Op>(vector ? vector.clone(element) : element, x.value())};
}

/// One PTX instruction for each lane.
Lanes eachLane(Lanes x, Type element, StringRef instruction, StringRef constraints) {
  ImplicitLocOpBuilder& builder = x.builder();
  const auto apply = [&](Value scalar) {
    return builder
        .create<LLVM::InlineAsmOp>(element, scalar, (instruction + " $0, $1;").str(), constraints,
                                   /*has_side_effects=*/false, /*is_align_stack=*/false,
                                   LLVM::TailCallKind::None, LLVM::AsmDialectAttr(), ArrayAttr())
        .getRes();
  };
  auto vector = dyn_cast<VectorType>(x.value().getType());
  if (!vector) return {x.emitter(), apply(x.value())};
  Value all = builder.create<LLVM::PoisonOp>(vector.clone(element));
  for (const int64_t lane : llvm::seq(vector.getNumElements())) {
    const Value position = x.emitter().integer(lane).value();
    const Value one = apply(builder.create<LLVM::ExtractElementOp>(x.value(), position));
    all = builder.create<LLVM::InsertElementOp>(all, one, position);
  }
  return {x.emitter(), all};
}

}  // namespace

Lanes LaneEmitter::bitsOf(Lanes x, Type half) {
  if (const Value known = bits_.lookup({x.value(), half})) return {*this, known};
  const Type i16 = builder().getI16Type();
  if (isForCuda_) {
    return eachLane(x, i16, half.isF16() ? "cvt.rn.f16.f32" : "cvt.rn.bf16.f32", "=h,f");
  }
  if (half.isF16()) return castTo<LLVM::BitcastOp>(i16, castTo<LLVM::FPTruncOp>(half, x));
  const Lanes word = castTo<LLVM::BitcastOp>(builder().getI32Type(), x);
  const auto upper = [](Lanes all) {
    return nn::emit<arith::ShRUIOp>(all, all.filled(kDroppedBits));
  };
  // Just under half a unit carries into the upper bits, and exactly half does if they are odd.
  const Lanes nearest = upper(word + (upper(word) & word.filled(1)) + 0x7fff);
  return castTo<LLVM::TruncOp>(i16, select(equal(x, x), nearest, kQuietBrainNan));
}

Lanes LaneEmitter::fromBits(Lanes bits, Type half) {
  const Type f32 = builder().getF32Type();
  Lanes value;
  if (half.isBF16()) {
    const Lanes word = castTo<LLVM::ZExtOp>(builder().getI32Type(), bits);
    value = castTo<LLVM::BitcastOp>(f32, nn::emit<arith::ShLIOp>(word, word.filled(kDroppedBits)));
  } else if (isForCuda_) {
    value = eachLane(bits, f32, "cvt.f32.f16", "=f,h");
  } else {
    value = castTo<LLVM::FPExtOp>(f32, castTo<LLVM::BitcastOp>(half, bits));
  }
  bits_[{value.value(), half}] = bits.value();
  return value;
}

Lanes LaneEmitter::round(Lanes x, Type half) {
  if (bits_.contains({x.value(), half})) return x;
  if (FloatAttr known; matchPattern(x.value(), m_Constant(&known))) {
    return ElementEmitter::round(x, half);
  }
  return fromBits(bitsOf(x, half), half);
}

}  // namespace meshwright
