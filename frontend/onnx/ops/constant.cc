// Tensors that follow from constants and shapes. Large ones stay formulas of their coordinates.
#include <cmath>

#include "frontend/onnx/ops/table.h"

namespace meshwright::onnx_import {
namespace {

Result convertConstant(Node& node) {
  for (StringRef name : {"value", "value_int", "value_ints", "value_float", "value_floats"}) {
    if (node.has(name)) return node.tensor(name);
  }
  return node.fail("its value is a string, sparse or missing; store a dense tensor of numbers");
}

Result convertConstantOfShape(Node& node) {
  MW_TRY(const Shape shape, node.constantIntegers(0));
  if (failed(node.checkShape(shape))) return failure();
  if (!node.has("value")) return node.builder().fill(shape, node.builder().getF32FloatAttr(0));
  MW_TRY(const Tensor value, node.tensor("value"));
  if (elementsIn(value) != 1) {
    return node.invalid("its value must be one number, but has shape {0}", listText(value.shape()));
  }
  return broadcastTo(reshape(value, {}), shape);
}

Result convertShape(Node& node) {
  const ArrayRef<int64_t> shape = node.input(0).shape();
  const int64_t rank = node.input(0).rank();
  const auto clamped = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  return node.builder().constant(node.builder().getI64TensorAttr(
      shape.take_front(clamped(node.integer("end", rank)))
          .drop_front(
              std::min(clamped(node.integer("start")), clamped(node.integer("end", rank))))));
}

Result convertSize(Node& node) {
  return node.builder().fill({}, node.builder().getI64IntegerAttr(elementsIn(node.input(0))));
}

Result convertRange(Node& node) {
  const Type element = node.input(0).elementType();
  std::array<long double, 3> bounds{};  // Wide enough for every int64.
  for (int i : {0, 1, 2}) {
    if (element.isInteger()) {
      MW_TRY(bounds[i], node.constantInteger(i));
    } else {
      MW_TRY(bounds[i], node.constantNumber(i));
    }
  }
  const auto [start, limit, delta] = bounds;
  const long double count = std::ceil((limit - start) / delta);
  if (!std::isfinite(count) || count > std::numeric_limits<int32_t>::max()) {
    return node.invalid("the range from {0} to {1} by {2} is too long", static_cast<double>(start),
                        static_cast<double>(limit), static_cast<double>(delta));
  }
  const Shape shape{count > 0 ? static_cast<int64_t>(count) : 0};
  const auto everywhere = [&](long double number) {
    return node.builder().fill(shape, element.isInteger()
                                          ? IntegerAttr::get(element, static_cast<int64_t>(number))
                                          : scalarAttr(element, static_cast<double>(number)));
  };
  const Tensor steps = convert(node.builder().iota(shape, 0), element);
  const Tensor scaled = steps * everywhere(delta);
  return scaled + everywhere(start);
}

Result convertEyeLike(Node& node) {
  const Tensor x = node.input(0);
  if (x.rank() != 2) return node.invalid("it needs a matrix, not {0}", listText(x.shape()));
  MW_TRY(const Type element, node.has("dtype") ? node.elementType("dtype") : x.elementType());
  return convert(
      fn::compareWithDiagonal(node.builder(), x.shape(), Comparison::Eq, node.integer("k")),
      element);
}

Result convertTrilu(Node& node) {
  MW_TRY(const int64_t k, node.input(1) ? node.constantInteger(1) : 0);
  return fn::triangle(node.input(0), node.flag("upper", true), k);
}

}  // namespace

Converters constantConverters() {
  return {
      {"Constant", convertConstant},
      {"ConstantOfShape", convertConstantOfShape},
      {"EyeLike", convertEyeLike},
      {"Range", convertRange},
      {"Shape", convertShape},
      {"Size", convertSize},
      {"Trilu", convertTrilu},
      {"BlackmanWindow", Node::expandDefinition},
      {"HammingWindow", Node::expandDefinition},
      {"HannWindow", Node::expandDefinition},
  };
}

}  // namespace meshwright::onnx_import
