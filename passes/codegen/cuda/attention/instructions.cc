#include "passes/codegen/cuda/attention/instructions.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "passes/codegen/loops/lane_values.h"

namespace meshwright::cuda {
namespace {

using nn::Lanes;

void call(ImplicitLocOpBuilder& builder, const Twine& name, ValueRange operands) {
  builder.create<LLVM::CallIntrinsicOp>(builder.getStringAttr("llvm.nvvm." + name), operands);
}

Lanes call(Type result, const Twine& name, ArrayRef<Lanes> operands) {
  ImplicitLocOpBuilder& builder = operands[0].builder();
  auto op = builder.create<LLVM::CallIntrinsicOp>(
      result, builder.getStringAttr("llvm.nvvm." + name), valuesOf(operands));
  return {operands[0].emitter(), op->getResult(0)};
}

Values callForFour(Type element, const Twine& name, ArrayRef<Lanes> operands) {
  const Lanes all =
      call(LLVM::LLVMStructType::getLiteral(element.getContext(), SmallVector<Type>(4, element)),
           name, operands);
  return llvm::map_to_vector(llvm::seq<int64_t>(4), [&](int64_t position) {
    return Lanes(all.emitter(), all.builder().create<LLVM::ExtractValueOp>(all.value(), position));
  });
}

Lanes assembly(Type result, const Twine& text, StringRef constraints, ArrayRef<Lanes> operands) {
  auto op = operands[0].builder().create<LLVM::InlineAsmOp>(
      result, valuesOf(operands), text.str(), constraints, /*has_side_effects=*/false,
      /*is_align_stack=*/false, LLVM::TailCallKind::None, LLVM::AsmDialectAttr(), ArrayAttr());
  return {operands[0].emitter(), op.getRes()};
}

Lanes bitsAs(Type type, Lanes x) {
  return {x.emitter(), x.builder().create<LLVM::BitcastOp>(type, x.value())};
}

}  // namespace

Values choose(Lanes condition, function_ref<Values()> whenTrue, const Values& otherwise) {
  if (!condition) return whenTrue();
  ImplicitLocOpBuilder& builder = condition.builder();
  const SmallVector<Value> others = valuesOf(otherwise);
  auto branch = builder.create<scf::IfOp>(ValueRange(others).getTypes(), condition.value(),
                                          /*addThenBlock=*/true, /*addElseBlock=*/true);
  const OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToEnd(branch.thenBlock());
  builder.create<scf::YieldOp>(valuesOf(whenTrue()));
  builder.setInsertionPointToEnd(branch.elseBlock());
  builder.create<scf::YieldOp>(others);
  return lanesOf(condition.emitter(), branch.getResults());
}

Values loop(Lanes begin, Lanes end, int64_t step, const Values& initial,
            function_ref<Values(Lanes, Values)> body) {
  ImplicitLocOpBuilder& builder = begin.builder();
  nn::ElementEmitter& emitter = begin.emitter();
  auto op = builder.create<scf::ForOp>(begin.value(), end.value(),
                                       begin.filled(static_cast<double>(step)).value(),
                                       valuesOf(initial));
  const OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToEnd(op.getBody());
  builder.create<scf::YieldOp>(
      valuesOf(body({emitter, op.getInductionVar()}, lanesOf(emitter, op.getRegionIterArgs()))));
  return lanesOf(emitter, op.getResults());
}

Lanes advanced(Lanes pointer, Type element, Lanes count) {
  return {pointer.emitter(),
          pointer.builder().create<LLVM::GEPOp>(pointer.value().getType(), element, pointer.value(),
                                                ValueRange(count.value()))};
}

Lanes loadAt(Lanes pointer, Type type, int64_t alignment) {
  return {pointer.emitter(), pointer.builder().create<LLVM::LoadOp>(
                                 type, pointer.value(), static_cast<unsigned>(alignment))};
}

void storeAt(Lanes pointer, Lanes value, int64_t alignment) {
  pointer.builder().create<LLVM::StoreOp>(value.value(), pointer.value(),
                                          static_cast<unsigned>(alignment));
}

void startCopy(Lanes destination, Lanes source, int bytes, Lanes isValid) {
  ImplicitLocOpBuilder& builder = source.builder();
  Values operands{destination, source};
  if (isValid) {
    operands.push_back(
        select(isValid, source.emitter().constant(builder.getI32IntegerAttr(bytes)), 0));
  }
  call(builder,
       Twine(bytes == 4 ? "cp.async.ca.shared.global.4" : "cp.async.cg.shared.global.16") +
           (isValid ? ".s" : ""),
       valuesOf(operands));
}

void awaitCopies(ImplicitLocOpBuilder& builder) { call(builder, "cp.async.wait.all", {}); }

Lanes either(Lanes a, Lanes b) {
  if (!a || !b) return a ? a : b;
  return nn::emit<arith::OrIOp>(a, b);
}

Lanes anyInWarp(Lanes condition) {
  const Lanes everyLane = condition.emitter().constant(condition.builder().getI32IntegerAttr(-1));
  return call(condition.elementType(), "vote.any.sync", {everyLane, condition});
}

Lanes powerOfTwo(Lanes x) {
  return assembly(x.elementType(), "ex2.approx.ftz.f32 $0, $1;", "=f,f", x);
}

Lanes packPair(Lanes low, Lanes high, Type half) {
  return assembly(low.builder().getI32Type(),
                  half.isF16() ? "cvt.rn.f16x2.f32 $0, $1, $2;" : "cvt.rn.bf16x2.f32 $0, $1, $2;",
                  "=r,f,f", {high, low});
}

std::array<Lanes, 2> unpackPair(Lanes word, Type half) {
  ImplicitLocOpBuilder& builder = word.builder();
  const auto widened = [&](Lanes bits) {
    if (half.isBF16()) {
      return bitsAs(builder.getF32Type(), nn::emit<arith::ShLIOp>(bits, bits.filled(16)));
    }
    return assembly(builder.getF32Type(), "cvt.f32.f16 $0, $1;", "=f,h",
                    convert(bits, builder.getI16Type()));
  };
  return {widened(word), widened(nn::emit<arith::ShRUIOp>(word, word.filled(16)))};
}

Values loadMatrices(Lanes row, bool transposed) {
  return callForFour(row.builder().getI32Type(),
                     Twine("ldmatrix.sync.aligned.m8n8.x4") + (transposed ? ".trans.b16" : ".b16"),
                     row);
}

void multiplyAdd(ArrayRef<Lanes> lhs, ArrayRef<Lanes> rhs, MutableArrayRef<Lanes> sums, Type half) {
  Values operands;
  for (const Lanes word : llvm::concat<const Lanes>(lhs, rhs)) {
    operands.push_back(half.isF16() ? bitsAs(VectorType::get(2, half), word) : word);
  }
  llvm::append_range(operands, sums);
  llvm::copy(
      callForFour(sums[0].elementType(),
                  Twine("mma.m16n8k16.row.col.") + (half.isF16() ? "f32.f32" : "bf16"), operands),
      sums.begin());
}

}  // namespace meshwright::cuda
