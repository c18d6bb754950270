// Tensors made from numbers and shapes.
#include "absl/strings/numbers.h"
#include "dialects/nn/random.h"
#include "frontend/functions/shapes.h"
#include "frontend/paddle/ops/table.h"

namespace meshwright::paddle_import {
namespace {

FailureOr<RankedTensorType> resultOfShape(Node& node, ArrayRef<int64_t> shape) {
  const std::string fault = fn::shapeFault(shape);
  if (!fault.empty()) return node.refuse("the shape {0} {1}", listText(shape), fault);
  return RankedTensorType::get(shape, node.resultType());
}

Result listed(Node& node, ArrayRef<int64_t> shape, StringRef name) {
  MW_TRY(const RankedTensorType type, resultOfShape(node, shape));
  const Type element = type.getElementType();
  SmallVector<Attribute> values;
  if (element.isInteger(64)) {
    for (const int64_t value : node.integers(name))
      values.push_back(IntegerAttr::get(element, value));
  } else {
    for (const double value : node.numbers(name)) values.push_back(scalarAttr(element, value));
  }
  if (std::ssize(values) != type.getNumElements()) {
    return node.refuse("it has {0} values for the shape {1}", values.size(), listText(shape));
  }
  return values.empty() ? node.builder().fill(type, 0)
                        : node.builder().constant(DenseElementsAttr::get(type, values));
}

Result filled(Node& node, ArrayRef<int64_t> shape) {
  MW_TRY(const RankedTensorType type, resultOfShape(node, shape));
  // A .pdmodel has the value as text too, where a float32 would round it.
  if (double exact = 0; !node.input("value") && absl::SimpleAtod(node.text("str_value"), &exact)) {
    return node.builder().fill(type, exact);
  }
  if (!node.input("value")) return node.builder().fill(type, node.number("value", 0));
  return broadcastTo(node.scalar("value", type.getElementType()), shape);
}

Result convertFull(Node& node) { return filled(node, node.integers("shape")); }
Result convertFullLike(Node& node) { return filled(node, node.input().shape()); }

Result convertFullForBatch(Node& node) {
  Shape shape = node.integers("shape");
  MW_TRY(const int64_t from, fn::dimOf(node.input(), node.integer("input_dim_idx")));
  MW_TRY(const int64_t to,
         fn::dimOf(node.input(), node.integer("output_dim_idx"), std::ssize(shape)));
  shape[to] = node.input().shape()[from];
  return filled(node, shape);
}

Result convertIntegerList(Node& node) {
  return listed(node, std::ssize(node.integers("value")), "value");
}

Result convertValues(Node& node) { return listed(node, node.integers("shape"), "values"); }

Result convertShape(Node& node) {
  const Tensor x = node.input();
  const auto type = RankedTensorType::get(x.rank(), node.builder().getI64Type());
  return node.builder().constant(DenseElementsAttr::get(type, x.shape()));
}

Result convertElementCount(Node& node) {
  return node.builder().fill({}, node.builder().getI64IntegerAttr(elementsIn(node.input())));
}

Result convertRange(Node& node) {
  const double start = node.number("start");
  const double step = node.number("step");
  const double count = std::ceil((node.number("end") - start) / step);
  if (!(std::abs(count) < 0x1p53)) return node.refuse("its range has no end");
  MW_TRY(const RankedTensorType type,
         resultOfShape(node, std::max<int64_t>(static_cast<int64_t>(count), 0)));
  const Tensor positions = convert(node.builder().iota(type.getShape(), 0), type.getElementType());
  return (positions * step) + start;
}

Result convertLinspace(Node& node) {
  const int64_t count = node.integer("num");
  MW_TRY(const RankedTensorType type, resultOfShape(node, count));
  const double start = node.number("start");
  const double step = (node.number("stop") - start) / std::max<double>(count - 1, 1);
  const Tensor positions = node.builder().iota(type.getShape(), 0);
  return (convert(positions, node.builder().getF64Type()) * step) + start;
}

Result convertEye(Node& node) {
  const int64_t rows = node.integer("num_rows");
  const int64_t columns = node.integer("num_columns", -1);
  MW_TRY(const RankedTensorType type, resultOfShape(node, {rows, columns < 0 ? rows : columns}));
  return fn::compareWithDiagonal(node.builder(), type.getShape(), Comparison::Eq, 0);
}

template <Distribution kDistribution>
Result convertRandom(Node& node) {
  MW_TRY(const RankedTensorType type, resultOfShape(node, node.integers("shape")));
  if (!isa<FloatType>(type.getElementType())) return node.refuse("it draws floats only");
  const Tensor x = nn::random(node.builder(), kDistribution, type);
  if (kDistribution == Distribution::Normal) {
    return (x * node.number("std", 1)) + node.number("mean", 0);
  }
  return (x * (node.number("max") - node.number("min"))) + node.number("min");
}

}  // namespace

OpRows creationOps() {
  return {
      {"arange range", "start end step", convertRange},
      {"assign_value",
       "output? ; values=bool_values|fp32_values|fp64_values|int32_values|int64_values",
       convertValues},
      {"eye", "num_rows? num_columns?", convertEye},
      {"full full_with_tensor fill_constant", "value? shape?", convertFull},
      {"full_batch_size_like fill_constant_batch_size_like", "x=Input", convertFullForBatch},
      {"full_int_array", "", convertIntegerList},
      {"full_like fill_any_like fill_zeros_like", "x value?", convertFullLike},
      {"gaussian gaussian_random", "shape?", convertRandom<Distribution::Normal>},
      {"linspace", "start stop num", convertLinspace},
      {"numel size", "x=Input", convertElementCount},
      {"shape shape64", "x=Input", convertShape},
      {"uniform uniform_random", "shape? min? max?", convertRandom<Distribution::Uniform>},
  };
}

}  // namespace meshwright::paddle_import
