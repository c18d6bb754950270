// Gathers and scatters.
#include "frontend/functions/indexing.h"
#include "frontend/onnx/ops/table.h"
#include "llvm/ADT/StringSwitch.h"
#include "passes/recognize/position.h"

namespace meshwright::onnx_import {
namespace {

constexpr int64_t kMostIndicesRead = 64;

Result convertGather(Node& node) {
  const Tensor table = node.input(0);
  MW_TRY(const int64_t dim, node.axis(0));
  // PyTorch's embedding fails on a negative token, and so must its export.
  const bool isEmbedding = dim == 0 && node.isFromTorch("embedding");
  Tensor indices = toIndices(node.input(1));
  if (elementsIn(indices) <= kMostIndicesRead && node.constantOf(node.input(1))) {
    const int64_t size = table.shape()[dim];
    MW_TRY(Shape listed, node.constantIntegers(1));
    for (int64_t& index : listed) {
      if (index >= size || index < (isEmbedding ? 0 : -size)) {
        return node.invalid("index {0} is outside dimension {1} of {2}", index, dim,
                            listText(table.shape()));
      }
      if (index < 0) index += size;
    }
    if (!rampOf(indices) || listed.size() == 1) {
      indices = node.builder().constant(DenseElementsAttr::get(indices.type(), ArrayRef(listed)));
    }
  }
  if (!isEmbedding) return fn::indexSelect(table, dim, indices);
  fn::EmbeddingOptions options{.scaleGradientByFrequency =
                                   node.torchArgument("embedding", 3) == "True"};
  const double padding = node.torchNumber("embedding", 2).value_or(-1);
  if (padding >= 0 && padding < static_cast<double>(table.shape()[0])) {
    options.paddingIndex = static_cast<int64_t>(padding);
  }
  return fn::embedding(table, indices, options);
}

Result convertGatherElements(Node& node) {
  return fn::gatherElements(node.input(0), node.integer("axis"), node.input(1));
}

/// The coordinates in the last dimension of the second input, which exporters concatenate.
FailureOr<fn::Tensors> coordinatesOf(Node& node) {
  const Tensor tuples = node.input(1);
  if (tuples.rank() == 0 || tuples.shape().back() > node.input(0).rank()) {
    return node.invalid("indices of shape {0} do not fit data of shape {1}",
                        listText(tuples.shape()), listText(node.input(0).shape()));
  }
  const int64_t last = tuples.rank() - 1;
  auto joined = tuples.value().getDefiningOp<ConcatOp>();
  const bool isJoined =
      joined && std::cmp_equal(joined.getDim(), last) &&
      llvm::all_of(joined.getInputs(), [](Value part) { return shapeOf(part).back() == 1; });
  fn::Tensors coordinates;
  for (int64_t i = 0; i < tuples.shape()[last]; ++i) {
    const Tensor part =
        isJoined ? tuples.builder()(joined.getInputs()[i]) : sliceDim(tuples, last, i, 1);
    coordinates.push_back(reshape(part, tuples.shape().drop_back()));
  }
  return coordinates;
}

Result convertGatherNd(Node& node) {
  MW_TRY(const fn::Tensors coordinates, coordinatesOf(node));
  return fn::gatherPoints(node.input(0), coordinates, node.integer("batch_dims"));
}

FailureOr<fn::Write> writeOf(Node& node) {
  MW_TRY(const StringRef reduction, node.choice("reduction", {"none", "add", "mul", "max", "min"}));
  return llvm::StringSwitch<fn::Write>(reduction)
      .Case("add", fn::Write::Add)
      .Case("mul", fn::Write::Multiply)
      .Case("max", fn::Write::Max)
      .Case("min", fn::Write::Min)
      .Default(fn::Write::Overwrite);
}

Result convertScatterElements(Node& node) {
  MW_TRY(const fn::Write write, writeOf(node));
  return fn::scatterElements(node.input(0), node.integer("axis"), node.input(1), node.input(2),
                             write);
}

Result convertScatterNd(Node& node) {
  MW_TRY(const fn::Write write, writeOf(node));
  MW_TRY(const fn::Tensors coordinates, coordinatesOf(node));
  return fn::scatterPoints(node.input(0), coordinates, node.input(2), write);
}

Result convertOneHot(Node& node) {
  const Tensor values = node.input(2);
  if (values.shape() != ArrayRef<int64_t>(2)) {
    return node.invalid("it needs two values, not {0}", listText(values.shape()));
  }
  MW_TRY(const int64_t dim, node.dim(node.integer("axis", -1), node.input(0).rank() + 1));
  MW_TRY(const int64_t depth, node.constantInteger(1));
  Shape shape(node.input(0).shape());
  shape.insert(shape.begin() + dim, depth);
  if (failed(node.checkShape(shape))) return failure();
  const auto value = [&](int64_t i) {
    return broadcastTo(reshape(sliceDim(values, 0, i, 1), {}), shape);
  };
  const Tensor isHot = fn::isHot(fn::wrapped(toIndices(node.input(0)), depth), depth, dim);
  const Tensor hot = value(1);
  return select(isHot, hot, value(0));
}

}  // namespace

Converters indexingConverters() {
  return {
      {"Gather", convertGather},
      {"GatherElements", convertGatherElements},
      {"GatherND", convertGatherNd},
      {"OneHot", convertOneHot},
      {"ScatterElements", convertScatterElements},
      {"ScatterND", convertScatterNd},
  };
}

}  // namespace meshwright::onnx_import
