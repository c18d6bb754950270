// Reductions and running sums.
#include "frontend/onnx/ops/table.h"

namespace meshwright::onnx_import {
namespace {

using Dims = ArrayRef<int64_t>;

Tensor keepingDims(Node& node, Tensor reduced, Dims dims) {
  if (!node.flag("keepdims", true)) return reduced;
  return reshape(reduced, withUnitDims(node.input(0).shape(), dims));
}

template <Tensor (*formula)(Tensor, Dims)>
Result reduction(Node& node) {
  const Tensor x = node.input(0);
  MW_TRY(const Shape axes, node.list(1, "axes"));
  MW_TRY(Shape dims, node.dims(axes, x.rank()));
  if (dims.empty() && !node.flag("noop_with_empty_axes")) dims = range(0, x.rank());
  llvm::sort(dims);
  return keepingDims(node, formula(x, dims), dims);
}

template <Reduction kind>
Tensor combined(Tensor x, Dims dims) {
  if (!x.elementType().isInteger(1)) return reduce(kind, x, dims);
  return reduce(kind, convert(x, x.builder().getI32Type()), dims) > 0;
}

Tensor sumOfMagnitudes(Tensor x, Dims dims) { return sum(apply<AbsOp>(x), dims); }
Tensor sumOfSquares(Tensor x, Dims dims) { return sum(x * x, dims); }
Tensor logSum(Tensor x, Dims dims) { return apply<LogOp>(sum(x, dims)); }
Tensor euclideanNorm(Tensor x, Dims dims) { return rootOfSquares(sumOfSquares(x, dims)); }

Tensor logSumExp(Tensor x, Dims dims) {
  const Tensor largest = apply<StopGradientOp>(reduce(Reduction::Max, x, dims));
  const Tensor isFinite = apply<AbsOp>(largest) < std::numeric_limits<double>::infinity();
  const Tensor shift = select(isFinite, largest, 0);
  return logSum(apply<ExpOp>(x - spread(shift, x.shape(), dims)), dims) + shift;
}

/// The first or the last position of the extreme among the elements that `compete`. NaN wins.
Tensor findExtreme(Reduction kind, Tensor x, Tensor compete, int64_t dim, bool last) {
  const Tensor losing = x.builder().fill(x.shape(), identityOf(kind, x.elementType()));
  const Tensor extreme = spread(reduce(kind, select(compete, x, losing), dim), x.shape(), dim);
  const Tensor isNan = compare(Comparison::Ne, x, x);
  const Tensor wins = apply<OrOp>(equal(x, extreme), isNan) & compete;
  const Tensor positions = select(wins, x.builder().iota(x.shape(), dim),
                                  last ? 0 : static_cast<double>(x.shape()[dim]));
  return reduce(last ? Reduction::Max : Reduction::Min, positions, dim);
}

Tensor allOf(Tensor x) { return x.builder().fill(x.shape(), x.builder().getBoolAttr(true)); }

template <Reduction kind>
Result positionOfExtreme(Node& node) {
  const Tensor x = node.input(0);
  MW_TRY(const int64_t dim, node.axis(0));
  return keepingDims(node, findExtreme(kind, x, allOf(x), dim, node.flag("select_last_index")),
                     dim);
}

/// The extreme along one dimension, with all the gradient going to its first occurrence.
template <Reduction kind>
Tensor firstExtreme(Tensor x, Dims dims) {
  if (dims.size() != 1 || !isa<FloatType>(x.elementType())) return combined<kind>(x, dims);
  const Tensor first = findExtreme(kind, x, allOf(x), dims[0], /*last=*/false);
  const Tensor positions = x.builder().iota(x.shape(), dims[0]);
  return sum(select(equal(positions, spread(first, x.shape(), dims)), x, 0), dims);
}

// Ties share the gradient, except in torch.max and torch.min with a dimension.
template <Reduction kind>
Result extreme(Node& node) {
  const bool picksOne = node.torchNumber(kind == Reduction::Max ? "max" : "min", 1).has_value();
  return picksOne ? reduction<firstExtreme<kind>>(node) : reduction<combined<kind>>(node);
}

// One pass over the elements for each of the k, which suits routers and accuracies.
Result convertTopK(Node& node) {
  constexpr int64_t kMostPicks = 64;
  MW_TRY(const int64_t dim, node.axis(-1));
  MW_TRY(const int64_t k, node.constantInteger(1));
  const int64_t last = node.input(0).rank() - 1;
  const Tensor x = moveDim(node.input(0), dim, last);
  if (k < 1 || k > std::min(x.shape().back(), kMostPicks)) {
    return node.fail(llvm::formatv("it picks {0} of {1} elements; pick from 1 to {2}", k,
                                   x.shape().back(), std::min(x.shape().back(), kMostPicks)));
  }
  const Reduction kind = node.flag("largest", true) ? Reduction::Max : Reduction::Min;
  const Tensor positions = node.builder().iota(x.shape(), last);
  Tensor remaining = allOf(x);
  SmallVector<Tensor> picks;
  while (std::ssize(picks) < k) {
    const Tensor best = findExtreme(kind, x, remaining, last, /*last=*/false);
    remaining = remaining & compare(Comparison::Ne, positions, spread(best, x.shape(), last));
    picks.push_back(reshape(best, withUnitDims(x.shape(), last)));
  }
  const Tensor indices = concat(picks, last);
  node.setOutput(1, moveDim(indices, last, dim));
  return moveDim(gather(x, indices, last, last), last, dim);
}

Result convertCumSum(Node& node) {
  Tensor x = node.input(0);
  MW_TRY(const int64_t axis, node.constantInteger(1));
  MW_TRY(const int64_t dim, node.dim(axis, x.rank()));
  // Hugging Face's masks count the restarts among the positions. With none, a mask is causal.
  const DenseElementsAttr known = node.constantOf(x);
  if (elementsIn(x) == 0 ||
      (known && known.isSplat() && isFilledWith(node.builder().constant(known), 0))) {
    return x.filled(0);
  }
  if (node.flag("reverse")) x = reverse(x, dim);
  if (node.flag("exclusive")) {
    Shape starts(x.rank(), 0);
    starts[dim] = 1;
    x = pad(sliceDim(x, dim, 0, x.shape()[dim] - 1), x.shape(), starts, Shape(x.rank(), 1));
  }
  const Tensor sums = cumsum(x, dim);
  return node.flag("reverse") ? reverse(sums, dim) : sums;
}

Result convertLpNormalization(Node& node) {
  const Tensor x = node.input(0);
  MW_TRY(const int64_t dim, node.axis(-1));
  const int64_t p = node.integer("p", 2);
  if (p != 1 && p != 2) return node.invalid("its p must be 1 or 2, not {0}", p);
  const Tensor norm = p == 1 ? sumOfMagnitudes(x, dim) : euclideanNorm(x, dim);
  return x / spread(select(equal(norm, 0), 1, norm), x.shape(), dim);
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
      {"ReduceMean", reduction<mean>},
      {"ReduceMin", extreme<Reduction::Min>},
      {"ReduceProd", reduction<combined<Reduction::Prod>>},
      {"ReduceSum", reduction<sum>},
      {"ReduceSumSquare", reduction<sumOfSquares>},
      {"TopK", convertTopK},
  };
}

}  // namespace meshwright::onnx_import
