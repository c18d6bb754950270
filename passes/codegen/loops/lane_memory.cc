// LaneEmitter's indices, loads and stores.
#include <numeric>

#include "dialects/exec/ops.h"
#include "dialects/nn/precision.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "passes/codegen/aliases.h"
#include "passes/codegen/fusion/stages.h"
#include "passes/codegen/loops/lane_emitter.h"

namespace meshwright {
namespace {

using nn::Index;
using nn::Lanes;
using AtomKind = nn::IndexSpace::Atom::Kind;

/// A boolean takes a byte, and a 16-bit float is its bits.
Type storedType(Type element) {
  if (nn::isHalf(element)) return IntegerType::get(element.getContext(), 16);
  return element.isInteger(1) ? IntegerType::get(element.getContext(), 8) : element;
}

}  // namespace

bool LaneEmitter::isStored(Value tensor) { return meshwright::isStored(tensor); }

Lanes LaneEmitter::valueOfAtom(int id) {
  const nn::IndexSpace::Atom atom = space().atom(id);
  if (atom.kind == AtomKind::Data) {
    const auto source = sources_.find(atom.data);
    return source == sources_.end() ? Lanes(*this, atom.data) : valueOf(Index(source->second));
  }
  if (atom.kind == AtomKind::Loop) {
    const Lanes first(*this, atoms_.at(id));
    return id == lanes_.atom ? first + laneNumbers(lanes_.width) : first;
  }
  const Lanes dividend = valueOf(atom.dividend);
  const Lanes divisor = integer(atom.divisor);
  return atom.kind == AtomKind::Quotient ? nn::emit<arith::DivUIOp>(dividend, divisor)
                                         : nn::emit<arith::RemUIOp>(dividend, divisor);
}

Lanes LaneEmitter::valueOf(const Index& index) {
  Lanes total = integer(index.constant);
  for (const auto [atom, coefficient] : index.terms) {
    const Lanes value = valueOfAtom(atom);
    total = total + (value * integer(coefficient));
  }
  const auto isLoop = [&](const Index::Term& term) {
    return space().atom(term.atom).kind == AtomKind::Loop;
  };
  if (index.coefficientOf(lanes_.atom) != 0 && llvm::all_of(index.terms, isLoop)) {
    sources_.try_emplace(total.value(), index);
  }
  return total;
}

bool LaneEmitter::varies(const Index& index) {
  return llvm::any_of(index.terms, [&](const Index::Term& term) {
    const nn::IndexSpace::Atom& atom = space().atom(term.atom);
    return term.atom == lanes_.atom || (atom.data && isa<VectorType>(atom.data.getType())) ||
           varies(atom.dividend);
  });
}

Value LaneEmitter::firstIfConsecutive(const Index& index) {
  if (index.coefficientOf(lanes_.atom) != 1) return nullptr;
  const Index rest = index + Index{0, {{lanes_.atom, -1}}};
  return varies(rest) ? nullptr : (valueOf(rest) + Lanes(*this, atoms_.at(lanes_.atom))).value();
}

Value LaneEmitter::address(Value pointer, Type elementType, Value index) {
  auto lanes = dyn_cast<VectorType>(index.getType());
  const Type type =
      lanes ? VectorType::get(lanes.getShape(), pointer.getType()) : pointer.getType();
  return builder().create<LLVM::GEPOp>(type, storedType(elementType), pointer, ValueRange(index));
}

unsigned LaneEmitter::alignmentOf(const Index& flat, Type stored) const {
  const int64_t bytes = byteWidthOf(stored);
  int64_t elements =
      flat.coefficientOf(lanes_.atom) == 1 ? std::gcd(lanes_.width, flat.constant) : 1;
  for (const auto [atom, coefficient] : flat.terms) {
    if (atom != lanes_.atom) elements = std::gcd(elements, coefficient);
  }
  return static_cast<unsigned>(std::max(bytes, std::min(baseAlignment_, elements * bytes)));
}

Lanes LaneEmitter::loadFrom(Value pointer, Type elementType, const Index& flat, Lanes predicate) {
  const Type stored = storedType(elementType);
  if (nn::isHalf(elementType)) {
    return fromBits(loadFrom(pointer, stored, flat, predicate), elementType);
  }
  const unsigned alignment = alignmentOf(flat, stored);
  if (!varies(flat) && (!predicate || predicate.isUniform())) {
    const Lanes index = predicate ? select(predicate, valueOf(flat), 0) : valueOf(flat);
    const Lanes value(*this, builder().create<LLVM::LoadOp>(
                                 stored, address(pointer, stored, index.value()), alignment));
    return predicate ? select(predicate, value, 0) : value;
  }
  const auto type = VectorType::get(lanes_.width, stored);
  const Value first = firstIfConsecutive(flat);
  const Lanes wanted = predicate & lanes_.active;
  if (first && !wanted) {
    return {*this,
            builder().create<LLVM::LoadOp>(type, address(pointer, stored, first), alignment)};
  }
  const Value mask = splat((wanted ? wanted : constant(builder().getBoolAttr(true))).value());
  const Value zeros = splat(constant(nn::scalarAttr(stored, 0)).value());
  if (first) {
    return {*this, builder().create<LLVM::MaskedLoadOp>(type, address(pointer, stored, first), mask,
                                                        zeros, alignment)};
  }
  if (const Lanes nearby = loadNearby(pointer, stored, flat, {*this, mask})) return nearby;
  const Value addresses = address(pointer, stored, splat(valueOf(flat).value()));
  return {*this,
          builder().create<LLVM::masked_gather>(type, addresses, mask, zeros, byteWidthOf(stored))};
}

Lanes LaneEmitter::load(Value tensor, const Index& flat, Lanes predicate) {
  const Alias alias = resolveAlias(tensor, meshwright::isStored);
  if (const Lanes held = held_.lookup(alias.base))
    return predicate ? select(predicate, held, 0) : held;
  const Type element = typeOf(tensor).getElementType();
  return convert(loadFrom(pointers_.at(alias.base), element, flat + alias.offset, predicate),
                 element);
}

void LaneEmitter::storeTo(Value pointer, Type elementType, const Index& flat, Lanes value) {
  if (nn::isHalf(elementType)) value = bitsOf(value, elementType);
  const Type stored = storedType(elementType);
  const unsigned alignment = alignmentOf(flat, stored);
  const Value data = splat(convert(value, stored).value());
  const Value first = lanes_.width == 1 ? valueOf(flat).value() : firstIfConsecutive(flat);
  const Value target = address(pointer, stored, first);
  if (lanes_.active) {
    builder().create<LLVM::MaskedStoreOp>(data, target, lanes_.active.value(), alignment);
  } else {
    builder().create<LLVM::StoreOp>(data, target, alignment);
  }
}

Lanes LaneEmitter::checkIndex(Operation* op, Lanes index, int64_t bound) {
  const Lanes inside = (index >= 0) & (index < integer(bound));
  Lanes bad = equal(inside, 0);
  if (!index.isUniform()) bad = bad & lanes_.active;
  Lanes any = bad;
  if (!bad.isUniform()) {
    any = {*this, builder().create<LLVM::vector_reduce_or>(builder().getI1Type(), bad.value())};
  }
  when(any, [&] {
    const auto argument = op->getAttrOfType<IntegerAttr>(exec::kCheckAttr).getInt();
    const Value record = pointers_.at(op->getBlock()->getArgument(argument));
    const Lanes lowest = integer(std::numeric_limits<int64_t>::min());
    const Lanes culprit = combineLanes(nn::Reduction::Max, select(bad, index, lowest));
    builder().create<LLVM::StoreOp>(integer(1).value(), record);
    builder().create<LLVM::StoreOp>(culprit.value(),
                                    address(record, index.elementType(), integer(1).value()));
  });
  return select(inside, index, 0);
}

}  // namespace meshwright
