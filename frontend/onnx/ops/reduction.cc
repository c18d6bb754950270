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

// A vector of zeros has gradient 0, as in PyTorch.
Tensor euclideanNorm(Tensor x, Dims dims) {
  const Tensor squares = sumOfSquares(x, dims);
  const Tensor isZero = equal(squares, 0);
  return select(isZero, 0, apply<SqrtOp>(select(isZero, 1, squares)));
}

Tensor logSumExp(Tensor x, Dims dims) {
  const Tensor largest = apply<StopGradientOp>(reduce(Reduction::Max, x, dims));
  const Tensor isFinite = apply<AbsOp>(largest) < std::numeric_limits<double>::infinity();
  const Tensor shift = select(isFinite, largest, 0);
  return logSum(apply<ExpOp>(x - spread(shift, x.shape(), dims)), dims) + shift;
}

template <Reduction kind>
Result positionOfExtreme(Node& node) {
  const Tensor x = node.input(0);
  MW_TRY(const int64_t dim, node.axis(0));
  // The extreme is NaN if any element is, and then those elements are the ones found.
  const Tensor isExtreme = apply<OrOp>(equal(x, spread(reduce(kind, x, dim), x.shape(), dim)),
                                       compare(Comparison::Ne, x, x));
  const bool last = node.flag("select_last_index");
  const Tensor positions = select(isExtreme, node.builder().iota(x.shape(), dim),
                                  last ? 0 : static_cast<double>(x.shape()[dim]));
  return keepingDims(node, reduce(last ? Reduction::Max : Reduction::Min, positions, dim), dim);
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
      {"ReduceMax", reduction<combined<Reduction::Max>>},
      {"ReduceMean", reduction<mean>},
      {"ReduceMin", reduction<combined<Reduction::Min>>},
      {"ReduceProd", reduction<combined<Reduction::Prod>>},
      {"ReduceSum", reduction<sum>},
      {"ReduceSumSquare", reduction<sumOfSquares>},
  };
}

}  // namespace meshwright::onnx_import
