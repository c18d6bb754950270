// Reductions, norms, running sums and rankings.
#include "frontend/functions/ranking.h"
#include "frontend/functions/reductions.h"
#include "frontend/paddle/ops/table.h"

namespace meshwright::paddle_import {
namespace {

constexpr StringLiteral kSignature = "x axis?=dim ; keepdim=keepdims";

fn::Over overOf(Node& node) {
  fn::Over over{.keepDims = node.flag("keepdim")};
  const Shape axes = node.integers("axis");
  const bool spansAll =
      node.flag("reduce_all") || node.flag("asvector") || node.input().rank() == 0;
  if (!axes.empty() && !spansAll) over.axes = axes;
  return over;
}

OpRow plain(StringRef names, StringRef function) {
  return {names, kSignature, [=](Node& node) {
            const Tensor x = node.input();
            // Paddle converts to the result's type first.
            return fn::reduction(function, convert(x, node.resultType()), overOf(node));
          }};
}

// Unlike amax and amin, those of PaddlePaddle 2 give each of the tied elements the whole gradient.
OpRow extreme(StringRef names, StringRef function) {
  return {names, kSignature, [=](Node& node) -> Result {
            const Tensor x = node.input();
            const fn::Over over = overOf(node);
            if (!fn::isFloat(x) || !node.isFromProtobuf()) return fn::reduction(function, x, over);
            const Tensor fixed = apply<StopGradientOp>(x);
            MW_TRY(const Tensor best, fn::reduction(function, fixed, {over.axes, true}));
            const Tensor isBest = equal(fixed, broadcastTo(best, x.shape()));
            const Tensor isFinite = apply<AbsOp>(fixed) < fn::kInfinity;
            MW_TRY(const Tensor zero,
                   fn::reduction("sum", select(isBest & isFinite, x - fixed, 0), over));
            return reshape(best, zero.shape()) + zero;
          }};
}

Result convertNorm(Node& node) {
  return fn::norm(node.input(), node.number("porder", 2), overOf(node));
}

/// The operand, as a vector if the node says so.
std::pair<Tensor, int64_t> operandAndAxis(Node& node) {
  const Tensor x = node.input();
  if (node.flag("flatten")) return {reshape(x, {elementsIn(x)}), 0};
  return {x, node.integer("axis", -1)};
}

template <Reduction kKind>
Result convertPosition(Node& node) {
  const auto [x, axis] = operandAndAxis(node);
  MW_TRY(const fn::Picked best, fn::extreme(kKind, x, axis, node.flag("keepdim")));
  if (!node.flag("flatten") || !node.flag("keepdim")) return best.indices;
  return reshape(best.indices, Shape(node.input().rank(), 1));
}

Result convertCumulativeSum(Node& node) {
  const auto [x, axis] = operandAndAxis(node);
  return fn::cumulativeSum(x, axis, node.flag("exclusive"), node.flag("reverse"));
}

Result convertTop(Node& node) {
  MW_TRY(const fn::Picked best, fn::topK(node.input(), node.integer("k"), node.integer("axis", -1),
                                         node.flag("largest", true)));
  node.setResult(1, best.indices);
  return best.values;
}

Result convertSort(Node& node) {
  const Tensor x = node.input();
  MW_TRY(const int64_t dim, fn::dimOf(x, node.integer("axis", -1)));
  MW_TRY(const fn::Picked all, fn::topK(x, x.shape()[dim], dim, node.flag("descending")));
  node.setResult(1, all.indices);
  return all.values;
}

}  // namespace

OpRows reductionOps() {
  return {
      extreme("max reduce_max", "amax"),
      extreme("min reduce_min", "amin"),
      plain("all reduce_all", "all"),
      plain("amax reduce_amax", "amax"),
      plain("amin reduce_amin", "amin"),
      plain("any reduce_any", "any"),
      plain("logsumexp", "logsumexp"),
      plain("mean mean_all reduce_mean", "mean"),
      plain("prod reduce_prod", "prod"),
      plain("sum reduce_sum", "sum"),
      {"argmax arg_max", kSignature, convertPosition<Reduction::Max>},
      {"argmin arg_min", kSignature, convertPosition<Reduction::Min>},
      {"argsort", "x -> out indices", convertSort},
      {"cumsum", kSignature, convertCumulativeSum},
      {"p_norm frobenius_norm", kSignature, convertNorm},
      {"topk top_k_v2", "x k? -> out indices", convertTop},
  };
}

}  // namespace meshwright::paddle_import
