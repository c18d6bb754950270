// Reductions and running sums.
#include "frontend/functions/ranking.h"
#include "frontend/functions/reductions.h"
#include "frontend/onnx/ops/table.h"

namespace meshwright::onnx_import {
namespace {

using fn::Over;

FailureOr<Over> spanOf(Node& node) {
  MW_TRY(const Shape axes, node.list(1, "axes"));
  Over over{.keepDims = node.flag("keepdims", true)};
  if (!axes.empty() || node.flag("noop_with_empty_axes")) over.axes = axes;
  return over;
}

/// ONNX's reductions keep the element type, so those of integers are truncated.
template <Result (*formula)(Tensor, const Over&)>
Result reduction(Node& node) {
  MW_TRY(const Over over, spanOf(node));
  MW_TRY(const Tensor reduced, formula(node.input(0), over));
  return convert(reduced, node.input(0).elementType());
}

Tensor widened(Tensor x) { return fn::isFloat(x) ? x : convert(x, x.builder().getF64Type()); }

Result total(Tensor x, const Over& over) { return fn::reduction("sum", x, over); }
Result product(Tensor x, const Over& over) { return fn::reduction("prod", x, over); }
Result average(Tensor x, const Over& over) { return fn::reduction("mean", widened(x), over); }
Result sumOfMagnitudes(Tensor x, const Over& over) { return total(apply<AbsOp>(x), over); }
Result sumOfSquares(Tensor x, const Over& over) { return total(x * x, over); }
Result euclideanNorm(Tensor x, const Over& over) { return fn::norm(widened(x), 2, over); }
Result logSumExp(Tensor x, const Over& over) {
  return fn::reduction("logsumexp", widened(x), over);
}

Result logSum(Tensor x, const Over& over) {
  MW_TRY(const Tensor sums, total(widened(x), over));
  return apply<LogOp>(sums);
}

template <Reduction kind>
Result positionOfExtreme(Node& node) {
  MW_TRY(const fn::Picked picked,
         fn::extreme(kind, node.input(0), node.integer("axis"), node.flag("keepdims", true),
                     node.flag("select_last_index")));
  return picked.indices;
}

// Ties share the gradient, except in torch.max and torch.min with a dimension.
template <Reduction kind>
Result extreme(Node& node) {
  const Tensor x = node.input(0);
  MW_TRY(const Over over, spanOf(node));
  const bool picksOne = node.torchNumber(kind == Reduction::Max ? "max" : "min", 1).has_value();
  if (!picksOne || !fn::isFloat(x) || !over.axes || over.axes->size() != 1) {
    return fn::reduction(kind == Reduction::Max ? "amax" : "amin", x, over);
  }
  MW_TRY(const fn::Picked picked, fn::extreme(kind, x, over.axes->front(), over.keepDims));
  return picked.values;
}

Result convertTopK(Node& node) {
  MW_TRY(const int64_t k, node.constantInteger(1));
  MW_TRY(const fn::Picked picked,
         fn::topK(node.input(0), k, node.integer("axis", -1), node.flag("largest", true)));
  node.setOutput(1, picked.indices);
  return picked.values;
}

Result convertCumSum(Node& node) {
  const Tensor x = node.input(0);
  MW_TRY(const int64_t axis, node.constantInteger(1));
  MW_TRY(const int64_t dim, fn::dimOf(x, axis));
  // Hugging Face's masks count the restarts among the positions. With none, a mask is causal.
  const DenseElementsAttr known = node.constantOf(x);
  if (known && known.isSplat() && isFilledWith(node.builder().constant(known), 0)) {
    return x.filled(0);
  }
  return fn::cumulativeSum(x, dim, node.flag("exclusive"), node.flag("reverse"));
}

Result convertLpNormalization(Node& node) {
  const Tensor x = node.input(0);
  const int64_t p = node.integer("p", 2);
  if (p != 1 && p != 2) return node.invalid("its p must be 1 or 2, not {0}", p);
  const Over along{.axes = Shape{node.integer("axis", -1)}, .keepDims = true};
  MW_TRY(const Tensor norm, fn::norm(x, static_cast<double>(p), along));
  return x / broadcastTo(select(equal(norm, 0), 1, norm), x.shape());
}

}  // namespace

Converters reductionConverters() {
  return {
      {"ArgMax", positionOfExtreme<Reduction::Max>},
      {"ArgMin", positionOfExtreme<Reduction::Min>},
      {"CumSum", convertCumSum},
      {"LpNormalization", convertLpNormalization},
      {"ReduceL1", reduction<sumOfMagnitudes>},
      {"ReduceL2", reduction<euclideanNorm>},
      {"ReduceLogSum", reduction<logSum>},
      {"ReduceLogSumExp", reduction<logSumExp>},
      {"ReduceMax", extreme<Reduction::Max>},
      {"ReduceMean", reduction<average>},
      {"ReduceMin", extreme<Reduction::Min>},
      {"ReduceProd", reduction<product>},
      {"ReduceSum", reduction<total>},
      {"ReduceSumSquare", reduction<sumOfSquares>},
      {"TopK", convertTopK},
  };
}

}  // namespace meshwright::onnx_import
