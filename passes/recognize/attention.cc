#include "dialects/nn/ops/attention.h"

#include "passes/recognize/patterns.h"
#include "passes/recognize/position.h"

namespace meshwright::nn {
namespace {

/// Whether a score this low weighs exactly nothing beside any score that a model computes.
bool hidesKey(std::optional<double> score) {
  return score && *score <= std::numeric_limits<float>::lowest();
}

/// `mask` as a TwoSided whose inside is where a query may see a key, if it changes just there.
std::optional<TwoSided> causalSidesOf(Value mask) {
  std::optional<TwoSided> sides = twoSidedOf(mask);
  if (!sides) return std::nullopt;
  const auto diagonal = [&](int64_t constant, int64_t sign) {
    Ramp ramp{constant, Shape(rankOf(mask) - 2, 0)};
    ramp.steps.append({sign, -sign});
    return ramp;
  };
  if (sides->test == diagonal(0, 1)) return sides;
  if (sides->test != diagonal(-1, -1)) return std::nullopt;
  return TwoSided{diagonal(0, 1), sides->outside, sides->inside};
}

/// What `softmax(scale * product + mask)` is made of.
struct Weights {
  DotOp product;
  Value mask;
  double scale = 1;
  bool causal = false;
  bool zeroNans = false;
  SelectOp hiding;  // Stands in for `mask`: it replaces the scores of the keys that it hides.
  DropoutOp dropout;
};

/// Whether a score this low weighs exactly nothing beside any score of a model that has not
/// diverged.
bool isVeryLow(Value scores) { return fillOf(scores).value_or(0) <= -1e9; }

Value keptSideOf(SelectOp hiding) {
  return isVeryLow(hiding.getOnFalse()) ? hiding.getOnTrue() : hiding.getOnFalse();
}

/// The scores, if `weights` is their softmax as `Attention::weights` writes it with `zeroNans`.
Value withoutBlindRows(Value weights) {
  auto outer = weights.getDefiningOp<SelectOp>();
  auto softmax = outer ? outer.getOnFalse().getDefiningOp<SoftmaxOp>() : nullptr;
  auto inner = softmax ? softmax.getInput().getDefiningOp<SelectOp>() : nullptr;
  if (!inner || inner.getCondition() != outer.getCondition() || !softmax->hasOneUse() ||
      !isFilledWith(outer.getOnTrue(), 0) || !isFilledWith(inner.getOnTrue(), 0)) {
    return {};
  }
  const int64_t last = rankOf(weights) - 1;
  auto rows = inner.getCondition().getDefiningOp<BroadcastOp>();
  auto isBlind = rows ? rows.getInput().getDefiningOp<CompareOp>() : nullptr;
  auto best = isBlind ? isBlind.getLhs().getDefiningOp<ReduceOp>() : nullptr;
  const bool fits = best && best.getKind() == Reduction::Max && best.getDims() == ArrayRef(last) &&
                    best.getInput() == inner.getOnFalse() && isBlind.getKind() == Comparison::Eq &&
                    isFilledWith(isBlind.getRhs(), -std::numeric_limits<double>::infinity()) &&
                    rows.getDims() == ArrayRef(range(0, last)) &&
                    std::cmp_equal(softmax.getDim(), last);
  return fits && llvm::hasNItems(best.getInput().getUses(), 2) ? best.getInput() : nullptr;
}

/// `p`, if `weights` is `p` with zeros for its NaNs and nothing else reads `p`.
Value withoutNanGuard(Value weights) {
  auto guard = weights.getDefiningOp<SelectOp>();
  auto isNan = guard ? guard.getCondition().getDefiningOp<CompareOp>() : nullptr;
  if (!isNan || isNan.getKind() != Comparison::Ne || !isFilledWith(guard.getOnTrue(), 0)) return {};
  const Value p = guard.getOnFalse();
  const bool onlyHere = isNan->hasOneUse() && llvm::hasNItems(p.getUses(), 3);
  return onlyHere && isNan.getLhs() == p && isNan.getRhs() == p ? p : nullptr;
}

/// The scores that `masked` keeps, if it replaces those of later keys.
Value withoutCausalSelect(Value masked) {
  auto choice = masked.getDefiningOp<SelectOp>();
  const auto sides = choice ? causalSidesOf(choice.getCondition()) : std::nullopt;
  if (!sides || sides->inside == sides->outside) return {};
  Value kept = choice.getOnTrue();
  Value hidden = choice.getOnFalse();
  if (sides->inside == 0) std::swap(kept, hidden);
  return hidesKey(fillOf(hidden)) && kept.hasOneUse() ? kept : nullptr;
}

bool matchScaledProduct(Value scores, Weights& weights, bool mayBeShared = false) {
  const Scaled scaled = withoutScale(scores);
  weights.product = scaled.tensor.getDefiningOp<DotOp>();
  weights.scale = scaled.factor;
  if (!weights.product) return false;
  return (mayBeShared || scores.hasOneUse()) &&
         (scaled.tensor == scores || scaled.tensor.hasOneUse());
}

/// The input of the softmax from which `value` comes; or null.
Value scoresBehind(Value value, Weights& weights) {
  if (const Value scores = withoutBlindRows(value)) {
    weights.zeroNans = true;
    return scores;
  }
  if (const Value unguarded = withoutNanGuard(value)) {
    value = unguarded;
    weights.zeroNans = true;
  }
  auto softmax = value.getDefiningOp<SoftmaxOp>();
  const bool fits = softmax && std::cmp_equal(softmax.getDim(), rankOf(value) - 1) &&
                    softmax.getInput().hasOneUse();
  return fits ? softmax.getInput() : nullptr;
}

std::optional<Weights> matchWeights(Value value, bool inAnyForm) {
  Weights weights;
  if (!value.hasOneUse() || rankOf(value) < 2) return std::nullopt;
  if (inAnyForm) weights.dropout = value.getDefiningOp<DropoutOp>();
  if (weights.dropout) value = weights.dropout.getInput();
  Value scores = value.hasOneUse() ? scoresBehind(value, weights) : nullptr;
  if (!scores) return std::nullopt;
  if (const Value unmasked = withoutCausalSelect(scores)) {
    scores = unmasked;
    weights.causal = true;
  } else if (auto hiding = scores.getDefiningOp<SelectOp>(); hiding && inAnyForm) {
    weights.hiding = hiding;
    const bool hides = isVeryLow(hiding.getOnTrue()) || isVeryLow(hiding.getOnFalse());
    if (hides && matchScaledProduct(keptSideOf(hiding), weights)) return weights;
    return std::nullopt;
  }
  if (matchScaledProduct(scores, weights, /*mayBeShared=*/true)) return weights;
  if (auto sum = scores.getDefiningOp<AddOp>()) {
    for (int side : {0, 1}) {
      weights.mask = sum->getOperand(1 - side);
      if (matchScaledProduct(sum->getOperand(side), weights)) return weights;
    }
  }
  return std::nullopt;
}

/// The transposition from the letters `from` to the letters `to`, if they are the same letters.
std::optional<Shape> permutationBetween(StringRef from, StringRef to) {
  if (!std::ranges::is_permutation(from, to)) return std::nullopt;
  Shape permutation;
  for (char letter : to) permutation.push_back(static_cast<int64_t>(from.find(letter)));
  return permutation;
}

/// The letters of `term` that `other` lacks.
std::string lettersNotIn(StringRef term, StringRef other) {
  std::string letters = term.str();
  std::erase_if(letters, [&](char letter) { return other.contains(letter); });
  return letters;
}

/// Gives `attention` a mask that is added, and that has the effect of `hiding`.
void hideByAdding(SelectOp hiding, Attention& attention, Builder& builder) {
  const bool keepsTrue = keptSideOf(hiding) == hiding.getOnTrue();
  const double low = fillOf(keepsTrue ? hiding.getOnFalse() : hiding.getOnTrue()).value();
  const ArrayRef<int64_t> shape = hiding.getType().getShape();
  // The mask stays as small as the condition is before it is repeated.
  auto repeat = hiding.getCondition().getDefiningOp<BroadcastOp>();
  const Tensor condition = builder(repeat ? repeat.getInput() : hiding.getCondition());
  const Shape dims = repeat ? Shape(repeat.getDims()) : range(0, std::ssize(shape));
  const Tensor zeros = builder.fill(hiding.getType().clone(condition.shape()), 0);
  const Tensor added = keepsTrue ? select(condition, zeros, low) : select(condition, low, zeros);
  attention.mask = broadcast(added, shape, dims);
  if (std::isinf(low)) return;
  // A query that sees no key weighs them all alike, and gets no gradient: so does a query of zeros.
  const bool variesByKey = !dims.empty() && dims.back() == std::ssize(shape) - 1;
  const Tensor best = variesByKey ? reduce(Reduction::Max, added, added.rank() - 1) : added;
  const Tensor sees = broadcast(equal(best, 0), shapeOf(attention.query),
                                ArrayRef(dims).drop_back(variesByKey ? 1 : 0));
  attention.query = select(sees, builder(attention.query), 0);
}

/// Makes `dropout` draw its numbers for a mask. The result then lacks only its scale.
Tensor withDropout(DropoutOp dropout, Attention attention, Builder& builder) {
  Builder before(dropout);
  dropout.getResult().replaceAllUsesWith(dropout.getInput());
  dropout.getInputMutable().set(before.fill(dropout.getType(), 1));
  attention.kept = builder(dropout.getResult()) > 0;
  const Tensor mixed = attention.build(builder, attention.resultType());
  const double rate = dropout.getRate().convertToDouble();
  const Tensor isTraining =
      builder.make<IsTrainingOp>(RankedTensorType::get({}, builder.getI1Type()));
  const Tensor scale = builder.fill(mixed.type().clone(Shape()), rate < 1 ? 1 / (1 - rate) : 0);
  return mixed * broadcastTo(select(isTraining, scale, 1), mixed.shape());
}

Value buildAttention(DotOp mix, int weightsSide, Weights weights, Builder& builder) {
  const std::array<StringRef, 3> scoring = weights.product.getTerms();
  const StringRef scores = scoring[2];
  const std::string batch = scores.drop_back(2).str();
  const char queries = scores.drop_back().back();
  const int querySide = scoring[0].contains(queries) ? 0 : 1;
  const std::string features = lettersNotIn(scoring[0], scores);
  const auto toQuery = permutationBetween(scoring[querySide], batch + queries + features);
  const auto toKey = permutationBetween(scoring[1 - querySide], batch + scores.back() + features);

  // The second product has letters of its own.
  const std::array<StringRef, 3> mixing = mix.getTerms();
  const StringRef mixed = mixing[weightsSide];
  const std::string channels = lettersNotIn(mixing[1 - weightsSide], mixed);
  const auto toValue = permutationBetween(mixing[1 - weightsSide],
                                          mixed.drop_back(2).str() + mixed.back() + channels);
  const auto toResult = permutationBetween(mixed.drop_back().str() + channels, mixing[2]);
  if (features.size() != 1 || channels.size() != 1 || !toQuery || !toKey || !toValue || !toResult) {
    return nullptr;
  }

  const Scaled query = withoutScale(weights.product->getOperand(querySide));
  const Scaled key = withoutScale(weights.product->getOperand(1 - querySide));
  const double scale = weights.scale * query.factor * key.factor;
  if (!std::isnormal(static_cast<float>(scale))) return nullptr;
  const Tensor q = transpose(builder(query.tensor), *toQuery);
  const Tensor k = transpose(builder(key.tensor), *toKey);
  const Tensor v = transpose(builder(mix->getOperand(1 - weightsSide)), *toValue);
  Attention whole{q, k, v, weights.mask, nullptr, scale, weights.causal, weights.zeroNans};
  if (weights.hiding) hideByAdding(weights.hiding, whole, builder);
  return transpose(weights.dropout ? withDropout(weights.dropout, whole, builder)
                                   : whole.build(builder, whole.resultType()),
                   *toResult);
}

Value findAttention(DotOp op, Builder& builder, bool inAnyForm) {
  for (int side : {0, 1}) {
    if (const std::optional<Weights> weights = matchWeights(op->getOperand(side), inAnyForm)) {
      return buildAttention(op, side, *weights, builder);
    }
  }
  return nullptr;
}

}  // namespace

// Exporters transpose the keys with their batch dimensions merged, which hides the heads.
Value recognizeBatchTranspose(ReshapeOp op, Builder& builder) {
  auto swap = op.getInput().getDefiningOp<TransposeOp>();
  auto merge = swap ? swap.getInput().getDefiningOp<ReshapeOp>() : nullptr;
  if (!merge || rankOf(swap) < 2 || rankOf(merge.getInput()) < 2) return nullptr;
  const auto lastTwoSwapped = [](int64_t rank) {
    Shape permutation = range(0, rank);
    std::swap(permutation[rank - 2], permutation[rank - 1]);
    return permutation;
  };
  const Tensor x = builder(merge.getInput());
  if (swap.getPermutation() != ArrayRef(lastTwoSwapped(rankOf(swap))) ||
      x.shape().take_back(2) != shapeOf(merge).take_back(2) ||
      shapeOf(op) != ArrayRef(pick(x.shape(), lastTwoSwapped(x.rank())))) {
    return nullptr;
  }
  return transpose(x, lastTwoSwapped(x.rank()));
}

// Without padding, an encoder's mask is `position >= 0`.
Value recognizeDecidedComparison(CompareOp op, Builder& builder) {
  const std::optional<TwoSided> sides = twoSidedOf(op);
  if (!sides) return nullptr;
  int64_t lowest = sides->test.constant;
  int64_t highest = lowest;
  for (auto [step, size] : llvm::zip_equal(sides->test.steps, shapeOf(op))) {
    (step < 0 ? lowest : highest) += step * (size - 1);
  }
  if (lowest < 0 && highest >= 0) return nullptr;
  return builder.fill(op.getType(), lowest >= 0 ? sides->inside : sides->outside);
}

Value recognizeAttention(DotOp op, Builder& builder) {
  return findAttention(op, builder, /*inAnyForm=*/false);
}

Value recognizeAttentionInAnyForm(DotOp op, Builder& builder) {
  return findAttention(op, builder, /*inAnyForm=*/true);
}

Value recognizeAttentionMask(AttentionOp op, Builder& builder) {
  if (!op.getMask()) return nullptr;
  const std::optional<TwoSided> sides = causalSidesOf(op.getMask());
  const bool causal = sides && sides->inside == 0 && hidesKey(sides->outside);
  if (!causal && !isFilledWith(op.getMask(), 0)) return nullptr;
  Attention unmasked = Attention::of(op);
  unmasked.mask = nullptr;
  unmasked.causal |= causal;
  return unmasked.build(builder, op.getType());
}

}  // namespace meshwright::nn
