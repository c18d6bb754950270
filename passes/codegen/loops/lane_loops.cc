// LaneEmitter's loops and lanes.
#include "llvm/Support/SaveAndRestore.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "passes/codegen/loops/lane_emitter.h"
#include "passes/codegen/loops/lane_values.h"

namespace meshwright {
namespace {

using nn::Index;
using nn::Lanes;
using Carried = LaneEmitter::Carried;

}  // namespace

Index LaneEmitter::bind(Value value, int64_t extent) {
  if (extent == 1) return {};
  Index index = space().loop(extent);
  atoms_[index.terms[0].atom] = value;
  return index;
}

Index LaneEmitter::unflatten(Value flat, ArrayRef<int64_t> extents) {
  if (extents.empty()) return {};
  if (extents.size() == 1) return bind(flat, extents[0]);
  const Lanes all(*this, flat);
  const Lanes inner = integer(extents.back());
  const Index outer = unflatten(nn::emit<arith::DivUIOp>(all, inner).value(), extents.drop_back());
  return (outer * extents.back()) +
         bind(nn::emit<arith::RemUIOp>(all, inner).value(), extents.back());
}

Carried LaneEmitter::loop(Value begin, Value end, int64_t step, const Carried& initial,
                          function_ref<Carried(Value, Carried)> body) {
  auto op = builder().create<scf::ForOp>(begin, end, integer(step).value(), valuesOf(initial));
  const OpBuilder::InsertionGuard guard(builder());
  const llvm::SaveAndRestore scope(memo());
  builder().setInsertionPointToStart(op.getBody());
  const Carried next = body(op.getInductionVar(), lanesOf(*this, op.getRegionIterArgs()));
  if (!initial.empty()) builder().create<scf::YieldOp>(valuesOf(next));
  return lanesOf(*this, op.getResults());
}

void LaneEmitter::when(Lanes condition, function_ref<void()> body) {
  auto op = builder().create<scf::IfOp>(condition.value(), /*withElseRegion=*/false);
  const OpBuilder::InsertionGuard guard(builder());
  const llvm::SaveAndRestore scope(memo());
  builder().setInsertionPointToStart(op.thenBlock());
  body();
}

void LaneEmitter::forRange(Value begin, Value end, function_ref<void(Value)> body) {
  loop(begin, end, 1, {}, [&](Value each, const Carried&) {
    body(each);
    return Carried();
  });
}

Carried LaneEmitter::forEach(ArrayRef<int64_t> extents, Carried initial, Body body) {
  if (elementsIn(extents) == 1) return body({}, std::move(initial));
  const ArrayRef<int64_t> inner = extents.drop_front();
  const auto iterate = [&](Value each, Carried carried) {
    const Index outer = bind(each, extents[0]) * elementsIn(inner);
    return forEach(inner, std::move(carried), [&](const Index& rest, Carried values) {
      return body(outer + rest, std::move(values));
    });
  };
  return loop(integer(0).value(), integer(extents[0]).value(), 1, initial, iterate);
}

Carried LaneEmitter::repeat(int64_t count, Carried initial, Body body) {
  for (Lanes& each : initial) each = widen(each, lanes_.width);
  return forEach(count, std::move(initial), body);
}

Carried LaneEmitter::inLanes(Value first, int64_t extent, int64_t width, Carried carried, Body body,
                             Lanes active) {
  const Index index = bind(first, extent);
  if (width == 1) return body(index, std::move(carried));
  const llvm::SaveAndRestore lanes(lanes_, {index.terms[0].atom, width, active});
  const llvm::SaveAndRestore scope(memo());
  Carried next = body(index, carried);
  for (auto [now, before] : llvm::zip_equal(next, carried)) {
    if (active) now = select(active, now, before);
  }
  return next;
}

Carried LaneEmitter::forLanes(int64_t extent, int64_t width, Carried initial, Body body,
                              std::optional<Chunk> chunk) {
  if (extent == 1) return body({}, std::move(initial));
  const int64_t full = extent / width * width;
  const auto iterate = [&](Value first, Carried carried, Lanes active) {
    return inLanes(first, extent, width, std::move(carried), body, active);
  };
  const Lanes begin = chunk ? Lanes(*this, chunk->number) * integer(chunk->length) : integer(0);
  const Lanes limit = chunk ? begin + integer(chunk->length) : integer(extent);
  Carried carried = std::move(initial);
  if (full > 0) {
    carried =
        loop(begin.value(), nn::emit<arith::MinSIOp>(limit, integer(full)).value(), width, carried,
             [&](Value first, Carried each) { return iterate(first, std::move(each), {}); });
  }
  if (full == extent) return carried;
  const Lanes active = laneNumbers(width) < widen(integer(extent - full), width);
  if (!chunk) return iterate(integer(full).value(), carried, active);
  when(limit >= integer(extent), [&] { iterate(integer(full).value(), {}, active); });
  return {};
}

Lanes LaneEmitter::laneNumbers(int64_t width) {
  const auto type = VectorType::get(width, builder().getI64Type());
  return constant(DenseIntElementsAttr::get(type, range(0, width)));
}

Lanes LaneEmitter::widen(Lanes value, int64_t width) {
  if (!value.isUniform() || width == 1) return value;
  const auto type = VectorType::get(width, value.elementType());
  if (Attribute known; matchPattern(value.value(), m_Constant(&known))) {
    return constant(DenseElementsAttr::get(type, known));
  }
  const Value none = builder().create<LLVM::PoisonOp>(type);
  const Value first =
      builder().create<LLVM::InsertElementOp>(none, value.value(), integer(0).value());
  return {*this,
          builder().create<LLVM::ShuffleVectorOp>(first, none, SmallVector<int32_t>(width, 0))};
}

Lanes LaneEmitter::combineLanes(nn::Reduction kind, Lanes value) {
  if (value.isUniform()) return value;
  auto width = static_cast<int32_t>(cast<VectorType>(value.value().getType()).getNumElements());
  for (; width > 1; width /= 2) {
    const auto half = [&](int32_t first) -> Lanes {
      const auto positions = llvm::to_vector(llvm::seq(first, first + (width / 2)));
      return {*this,
              builder().create<LLVM::ShuffleVectorOp>(value.value(), value.value(), positions)};
    };
    const Lanes low = half(0);
    value = combine(kind, low, half(width / 2));
  }
  return {*this, builder().create<LLVM::ExtractElementOp>(value.value(), integer(0).value())};
}

}  // namespace meshwright
