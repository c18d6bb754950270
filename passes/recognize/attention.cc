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
};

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

bool matchScaledProduct(Value scores, Weights& weights) {
  const Scaled scaled = withoutScale(scores);
  weights.product = scaled.tensor.getDefiningOp<DotOp>();
  weights.scale = scaled.factor;
  return weights.product && scores.hasOneUse() && scaled.tensor.hasOneUse();
}

std::optional<Weights> matchWeights(Value value) {
  Weights weights;
  if (!value.hasOneUse()) return std::nullopt;
  if (const Value unguarded = withoutNanGuard(value)) {
    value = unguarded;
    weights.zeroNans = true;
  }
  auto softmax = value.getDefiningOp<SoftmaxOp>();
  if (!softmax || rankOf(value) < 2 || std::cmp_not_equal(softmax.getDim(), rankOf(value) - 1) ||
      !softmax.getInput().hasOneUse()) {
    return std::nullopt;
  }
  Value scores = softmax.getInput();
  if (const Value unmasked = withoutCausalSelect(scores)) {
    scores = unmasked;
    weights.causal = true;
  }
  if (matchScaledProduct(scores, weights)) return weights;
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
  Shape shape(q.shape());
  shape.back() = v.shape().back();
  return transpose(builder.make<AttentionOp>(q.type().clone(shape), q, k, v, weights.mask,
                                             APFloat(scale), weights.causal, weights.zeroNans),
                   *toResult);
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
  for (int side : {0, 1}) {
    if (const std::optional<Weights> weights = matchWeights(op->getOperand(side))) {
      return buildAttention(op, side, *weights, builder);
    }
  }
  return nullptr;
}

Value recognizeAttentionMask(AttentionOp op, Builder& builder) {
  if (!op.getMask()) return nullptr;
  const std::optional<TwoSided> sides = causalSidesOf(op.getMask());
  const bool causal = sides && sides->inside == 0 && hidesKey(sides->outside);
  if (!causal && !isFilledWith(op.getMask(), 0)) return nullptr;
  return builder.make<AttentionOp>(op.getType(), op.getQuery(), op.getKey(), op.getValue(), Value(),
                                   op.getScale(), causal || op.getCausal(), op.getZeroNans());
}

}  // namespace meshwright::nn
