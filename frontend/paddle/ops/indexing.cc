// Slices, assignments to slices, and gathers.
#include "frontend/functions/indexing.h"

#include "frontend/functions/broadcasting.h"
#include "frontend/functions/shapes.h"
#include "frontend/paddle/ops/table.h"

namespace meshwright::paddle_import {
namespace {

FailureOr<SmallVector<fn::Window>> windowsOf(Node& node) {
  const Shape axes = node.integers("axes");
  const Shape starts = node.integers("starts");
  const Shape ends = node.integers("ends");
  const Shape steps = node.has("steps") ? node.integers("steps") : Shape(axes.size(), 1);
  if (!llvm::all_equal({axes.size(), starts.size(), ends.size(), steps.size()})) {
    return node.refuse("it needs a start, an end and a step for each of its axes");
  }
  SmallVector<fn::Window> windows;
  for (auto [axis, start, end, step] : llvm::zip_equal(axes, starts, ends, steps)) {
    // x[-1] may be written as -1:0, and x[::-1] ends at -1.
    const bool runsToLast = step > 0 && start == -1 && end == 0;
    const bool runsToFirst = step < 0 && end == -1;
    windows.push_back({axis, start, runsToLast ? INT64_MAX : runsToFirst ? -INT64_MAX : end, step});
  }
  return windows;
}

Result convertSlice(Node& node) {
  MW_TRY(const auto windows, windowsOf(node));
  MW_TRY(const Tensor cut, fn::sliceWindows(node.input(), windows));
  return fn::squeeze(cut, node.integers("decrease_axis"));
}

// The new values are padded out to the whole tensor, and a padded mask picks them.
Result convertSetValue(Node& node) {
  const Tensor x = node.input();
  MW_TRY(const auto windows, windowsOf(node));
  MW_TRY(const Tensor cut, fn::sliceWindows(x, windows));
  if (elementsIn(cut) == 0) return x;
  Shape starts(x.rank(), 0);
  Shape steps(x.rank(), 1);
  for (const fn::Window& window : windows) {
    MW_TRY(const int64_t dim, fn::dimOf(x, window.axis));
    if (window.step < 0) return node.refuse("a negative step is not supported; use paddle.flip");
    starts[dim] = std::max<int64_t>(window.start + (window.start < 0 ? x.shape()[dim] : 0), 0);
    steps[dim] = cut.shape()[dim] > 1 ? window.step : 1;
  }
  if (!node.input("values") && node.numbers("values").size() != 1) {
    return node.refuse("a list as the value is not supported; use paddle.to_tensor");
  }
  Tensor values = node.input("values") ? convert(node.input("values"), x.elementType())
                                       : node.scalar("values", x.elementType());
  MW_TRY(const Tensor target, fn::squeeze(cut, node.integers("decrease_axes")));
  while (values.rank() > target.rank() && values.shape()[0] == 1) {
    values = reshape(values, values.shape().drop_front());
  }
  MW_TRY(values, fn::stretch(values, target.shape()));
  const Tensor covered = pad(cut.filled(1), x.shape(), starts, steps);
  return select(fn::asBool(covered), pad(reshape(values, cut.shape()), x.shape(), starts, steps),
                x);
}

Result convertGather(Node& node) {
  Tensor indices = node.input("index");
  if (indices.rank() == 2 && indices.shape()[1] == 1)
    indices = reshape(indices, indices.shape()[0]);
  return fn::indexSelect(node.input(), node.integer("axis", 0), indices);
}

Result convertGatherPoints(Node& node) {
  const Tensor index = node.input("index");
  MW_TRY(const int64_t last, fn::dimOf(index, -1));
  if (index.shape()[last] < 1 || index.shape()[last] > node.input().rank()) {
    return node.refuse("its indices have {0} coordinates", index.shape()[last]);
  }
  Tensors coordinates;
  for (const int64_t i : range(0, index.shape()[last])) {
    coordinates.push_back(reshape(sliceDim(index, last, i, 1), index.shape().drop_back()));
  }
  return fn::gatherPoints(node.input(), coordinates);
}

Result convertTakeAlongAxis(Node& node) {
  return fn::gatherElements(node.input(), node.integer("axis"), node.input("index"));
}

// The padding's row reads as zeros, whatever the table holds there.
Result convertEmbedding(Node& node) {
  const Tensor indices = node.input();
  MW_TRY(const Tensor rows, fn::embedding(node.input("weight"), indices));
  const int64_t padding = node.integer("padding_idx", -1);
  if (padding < 0) return rows;
  const Tensor isPadding = equal(indices, static_cast<double>(padding));
  return select(broadcast(isPadding, rows.shape(), range(0, indices.rank())), 0, rows);
}

}  // namespace

OpRows indexingOps() {
  return {
      {"embedding lookup_table_v2", "x=Ids weight=W", convertEmbedding},
      {"gather index_select", "x index axis?=dim", convertGather},
      {"gather_nd", "x index", convertGatherPoints},
      {"one_hot one_hot_v2", "x num_classes?=depth",
       [](Node& n) { return fn::oneHot(n.input(), n.integer("num_classes")); }},
      {"set_value",
       "x=Input starts? ends? steps? "
       "values?=Value|fp32_values|fp64_values|int32_values|int64_values",
       convertSetValue},
      {"set_value_with_tensor", "x values starts ends steps", convertSetValue},
      {"slice strided_slice", "x=Input starts? ends? steps?=strides", convertSlice},
      {"take_along_axis", "x=Input index", convertTakeAlongAxis},
  };
}

}  // namespace meshwright::paddle_import
