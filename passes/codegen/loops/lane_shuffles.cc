// LaneEmitter's loads of elements that lie close together, which are far cheaper than gathers.
#include <numeric>

#include "llvm/Support/SaveAndRestore.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "passes/codegen/loops/lane_emitter.h"

namespace meshwright {
namespace {

using nn::Index;
using nn::Lanes;
using AtomKind = nn::IndexSpace::Atom::Kind;

constexpr int64_t kMostVectors = 4;
constexpr int64_t kMostElements = 64;

}  // namespace

std::optional<LaneEmitter::LanePattern> LaneEmitter::patternOfAtom(int id) {
  if (id == lanes_.atom) return LanePattern{range(0, lanes_.width), lanes_.width};
  if (!varies({0, {{id, 1}}})) return LanePattern{Shape(lanes_.width, 0), 1};
  const nn::IndexSpace::Atom atom = space().atom(id);
  if (atom.kind == AtomKind::Data) {
    const auto source = sources_.find(atom.data);
    return source == sources_.end() ? std::nullopt : patternOf(source->second);
  }
  std::optional<LanePattern> pattern = patternOf(atom.dividend);
  if (atom.kind != AtomKind::Quotient || !pattern || pattern->step % atom.divisor != 0) {
    return std::nullopt;
  }
  for (int64_t& offset : pattern->offsets) offset = llvm::divideFloorSigned(offset, atom.divisor);
  pattern->step /= atom.divisor;
  return pattern;
}

std::optional<LaneEmitter::LanePattern> LaneEmitter::patternOf(const Index& index) {
  LanePattern total{Shape(lanes_.width, index.constant), 0};
  for (const auto [atom, coefficient] : index.terms) {
    const std::optional<LanePattern> term = patternOfAtom(atom);
    if (!term) return std::nullopt;
    for (auto [sum, offset] : llvm::zip_equal(total.offsets, term->offsets)) {
      sum += coefficient * offset;
    }
    total.step = std::gcd(total.step, coefficient * term->step);
  }
  return total;
}

Lanes LaneEmitter::loadNearby(Value pointer, Type stored, const Index& flat, Lanes mask) {
  const std::optional<LanePattern> pattern = patternOf(flat);
  if (!pattern) return {};
  const auto [lowest, highest] = std::ranges::minmax(pattern->offsets);
  if (highest - lowest >= std::min(kMostVectors * lanes_.width, kMostElements)) return {};
  const auto span =
      static_cast<int64_t>(llvm::PowerOf2Ceil(std::max<int64_t>(highest - lowest + 1, 2)));

  // An element is read if any of its lanes wants it. Each layer has one lane per element.
  const auto nobody = static_cast<int32_t>(lanes_.width);
  SmallVector<int32_t> positions;
  SmallVector<SmallVector<int32_t>> layers;
  for (auto [lane, offset] : llvm::enumerate(pattern->offsets)) {
    const auto position = static_cast<int32_t>(offset - lowest);
    const size_t layer = llvm::count(positions, position);
    if (layer == layers.size()) layers.emplace_back(span, nobody);
    layers[layer][position] = static_cast<int32_t>(lane);
    positions.push_back(position);
  }
  const Value never = splat(constant(builder().getBoolAttr(false)).value());
  Lanes wanted;
  for (const SmallVector<int32_t>& layer : layers) {
    const Lanes more(*this, builder().create<LLVM::ShuffleVectorOp>(mask.value(), never, layer));
    wanted = wanted ? nn::emit<arith::OrIOp>(wanted, more) : more;
  }

  Lanes first;
  {
    const llvm::SaveAndRestore firstLaneOnly(lanes_, {});
    first = valueOf(flat + (lowest - pattern->offsets[0]));
  }
  const Value zeros = widen(constant(nn::scalarAttr(stored, 0)), span).value();
  const Value all =
      builder().create<LLVM::MaskedLoadOp>(zeros.getType(), address(pointer, stored, first.value()),
                                           wanted.value(), zeros, byteWidthOf(stored));
  const Lanes picked(*this, builder().create<LLVM::ShuffleVectorOp>(all, all, positions));
  return layers.size() > 1 ? select(mask, picked, 0) : picked;
}

}  // namespace meshwright
