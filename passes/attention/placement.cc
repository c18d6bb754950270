#include "passes/attention/placement.h"

#include "dialects/nn/precision.h"

namespace meshwright {
namespace {

using Split = nn::IndexSpace::Split;

constexpr size_t kMostBatchDims = 6;

/// The same matrices in `next`, given where `map` says that the elements of their present tensor
/// lie in it. If strides cannot tell, `wanted` may get a cut with which they could.
std::optional<Placement> moved(const Placement& from, Value next, const nn::Strides& map,
                               std::optional<Split>* wanted = nullptr) {
  nn::IndexSpace space;
  nn::Index flat{from.view.offset};
  for (auto [size, stride] : llvm::zip_equal(from.sizes, from.view.strides)) {
    flat = flat + (space.loop(size) * (size == 1 ? 0 : stride));
  }
  flat = space.throughView(flat, shapeOf(from.tensor), map);
  if (wanted) *wanted = space.wantedSplit();
  Placement to{next, from.sizes, {flat.constant, Shape(from.sizes.size(), 0)}};
  for (const auto [atom, stride] : flat.terms) {
    if (atom >= std::ssize(from.sizes) || stride < 0) return std::nullopt;
    to.view.strides[atom] = stride;
  }
  return to;
}

/// From `matrices` itself to the furthest.
SmallVector<Placement> sourcesOf(Value matrices, ArrayRef<int64_t> batch,
                                 std::optional<Split>& wanted) {
  SmallVector<Placement> sources{Placement::dense(matrices, batch)};
  while (auto view = sources.back().tensor.getDefiningOp<nn::View>()) {
    const auto next = moved(sources.back(), view->getOperand(0), view.getStrides(), &wanted);
    if (!next) break;
    sources.push_back(*next);
  }
  return sources;
}

/// Where the elements of the operand lie in the result, if `op` keeps each of them once.
std::optional<nn::Strides> rearrangementBy(Operation* op) {
  if (!isa<nn::ReshapeOp, nn::TransposeOp>(op) && !nn::isNarrowing(op)) return std::nullopt;
  nn::Strides map = nn::Strides::rowMajor(shapeOf(op->getOperand(0)));
  if (auto transpose = dyn_cast<nn::TransposeOp>(op)) {
    const Shape after = nn::Strides::rowMajor(transpose.getType().getShape()).strides;
    for (auto [dim, stride] : llvm::zip_equal(transpose.getPermutation(), after)) {
      map.strides[dim] = stride;
    }
  }
  return map;
}

Operation* onlyUserOf(Value value) { return value.hasOneUse() ? *value.user_begin() : nullptr; }

/// Goes on as long as `nextUser` gives a rearrangement, and returns the last place with dense rows.
Placement follow(Placement best, function_ref<Operation*(Value)> nextUser = onlyUserOf) {
  for (std::optional<Placement> now = best; now;) {
    if (now->hasDenseRows()) best = *now;
    Operation* user = nextUser(now->tensor);
    const std::optional<nn::Strides> map = user ? rearrangementBy(user) : std::nullopt;
    now = map ? moved(*now, user->getResult(0), *map) : std::nullopt;
  }
  return best;
}

/// A tensor that consists of boxes, each with its first coordinates.
struct Assembly {
  Value whole;
  SmallVector<std::pair<Value, Shape>> parts;

  /// Adds the terms of a sum of padded tensors. False if it is something else, or if they overlap.
  bool addTerms(Value sum) {
    if (!sum.hasOneUse()) return false;
    if (auto add = sum.getDefiningOp<nn::AddOp>()) {
      return addTerms(add->getOperand(0)) && addTerms(add->getOperand(1));
    }
    auto pad = sum.getDefiningOp<nn::PadOp>();
    if (!pad || llvm::any_of(pad.getSteps(), [](int64_t step) { return step != 1; })) return false;
    for (const auto& [other, starts] : parts) {
      bool isApart = false;
      for (auto [start, size, otherStart, otherSize] :
           llvm::zip_equal(pad.getStarts(), shapeOf(pad.getInput()), starts, shapeOf(other))) {
        isApart |= start + size <= otherStart || otherStart + otherSize <= start;
      }
      if (!isApart) return false;
    }
    parts.emplace_back(pad.getInput(), pad.getStarts());
    return true;
  }

  bool isComplete() const {
    int64_t elements = 0;
    for (const Value part : llvm::make_first_range(parts)) elements += elementsIn(part);
    return elements == elementsIn(whole);
  }
};

/// The concatenation that `part` goes into, or the sum that is the gradient of a tensor's slices.
std::optional<Assembly> assemblyOf(Value part) {
  Operation* user = onlyUserOf(part);
  if (!isa_and_present<nn::ConcatOp, nn::PadOp>(user)) return std::nullopt;
  Assembly assembly{user->getResult(0)};
  if (auto concat = dyn_cast<nn::ConcatOp>(user)) {
    for (Shape starts(rankOf(part), 0); const Value input : concat.getInputs()) {
      assembly.parts.emplace_back(input, starts);
      starts[concat.getDim()] += shapeOf(input)[concat.getDim()];
    }
    return assembly;
  }
  if (!assembly.addTerms(assembly.whole)) return std::nullopt;
  while (!assembly.isComplete()) {
    auto add = dyn_cast_if_present<nn::AddOp>(onlyUserOf(assembly.whole));
    if (!add || !assembly.addTerms(add->getOperand(add->getOperand(0) == assembly.whole ? 1 : 0))) {
      return std::nullopt;
    }
    assembly.whole = add.getResult();
  }
  return assembly;
}

/// Moves the destinations into the whole, if they are all of its parts.
void join(const Assembly& assembly, MutableArrayRef<Destination> destinations) {
  SmallVector<std::pair<Destination*, Placement>> moves;
  for (const auto& [part, starts] : assembly.parts) {
    auto* own = llvm::find_if(destinations,
                              [&](Destination& each) { return each.placement.tensor == part; });
    if (own == destinations.end() || !part.hasOneUse()) return;
    nn::Strides map = nn::Strides::rowMajor(shapeOf(assembly.whole));
    for (auto [start, stride] : llvm::zip_equal(starts, map.strides)) map.offset += start * stride;
    const std::optional<Placement> inside = moved(own->placement, assembly.whole, map);
    if (!inside) return;
    const Placement last = follow(*inside);
    if (!last.hasDenseRows() || (!moves.empty() && moves[0].second.tensor != last.tensor)) return;
    moves.emplace_back(own, last);
  }
  for (auto& [destination, placement] : moves) destination->placement = placement;
}

Operation* firstViewOf(Value value) {
  const auto users = value.getUsers();
  const auto found = llvm::find_if(users, llvm::IsaPred<nn::TransposeOp, nn::ReshapeOp>);
  return found == users.end() ? nullptr : *found;
}

}  // namespace

Placement Placement::dense(Value matrices, ArrayRef<int64_t> batch) {
  const Shape sizes = nn::joined(batch, shapeOf(matrices).take_back(2));
  return {matrices, sizes, nn::Strides::rowMajor(sizes)};
}

Shape batchOf(ArrayRef<Value> operands) {
  Shape batch(shapeOf(operands[0]).drop_back(2));
  llvm::erase(batch, 1);
  if (batch.size() > kMostBatchDims) return {elementsIn(batch)};
  for (const Value operand : operands) {
    while (batch.size() < kMostBatchDims) {
      std::optional<Split> wanted;
      sourcesOf(operand, batch, wanted);
      if (!wanted || wanted->atom >= std::ssize(batch) || wanted->innerExtent == 1) break;
      batch[wanted->atom] /= wanted->innerExtent;
      batch.insert(batch.begin() + wanted->atom + 1, wanted->innerExtent);
    }
  }
  return batch;
}

Placement sourceOf(Value matrices, ArrayRef<int64_t> batch,
                   function_ref<bool(const Placement&)> suit) {
  std::optional<Split> ignored;
  SmallVector<Placement> sources = sourcesOf(matrices, batch, ignored);
  while (sources.size() > 1 && !suit(sources.back())) sources.pop_back();
  return sources.back();
}

SmallVector<Destination> destinationsOf(ArrayRef<Value> results, ArrayRef<int64_t> batch) {
  SmallVector<Destination> destinations = llvm::map_to_vector(
      results, [&](Value result) { return Destination{follow(Placement::dense(result, batch))}; });
  for (const Destination& each : destinations) {
    if (const auto assembly = assemblyOf(each.placement.tensor)) join(*assembly, destinations);
  }
  for (auto [result, destination] : llvm::zip_equal(results, destinations)) {
    Operation* user = onlyUserOf(result);
    const Value own = user && nn::isNarrowing(user) ? user->getResult(0) : result;
    if (destination.placement.tensor != own) continue;
    const Placement viewed = follow(destination.placement, firstViewOf);
    if (viewed.tensor != own) destination = {viewed, own};
  }
  return destinations;
}

}  // namespace meshwright
