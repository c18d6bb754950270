#include "frontend/paddle/node.h"

#include "dialects/limits.h"
#include "runtime/program/data_type.h"

namespace meshwright::paddle_import {

Tensors Node::list(StringRef name) const {
  return llvm::map_to_vector(signature_.operand(op_, name),
                             [&](VariableId id) { return builder_(environment_.values[id]); });
}

Tensor Node::input(StringRef name) const {
  const Tensors all = list(name);
  return all.empty() ? Tensor() : all[0];
}

bool Node::has(StringRef name) const { return input(name) || signature_.setting(op_, name); }

Setting Node::constant(StringRef name) {
  const ArrayRef<VariableId> operands = signature_.operand(op_, name);
  if (const Setting* setting = signature_.setting(op_, name); setting && operands.empty()) {
    return *setting;
  }
  Setting all;
  for (const VariableId id : operands) {
    const Value value = environment_.values[id];
    if (elementsIn(value) == 0) continue;
    const absl::StatusOr<DenseElementsAttr> known = environment_.built.evaluate(value);
    if (!known.ok()) {
      (void)refuse("its '{0}' {1}", name, known.status().message());
      break;
    }
    if (std::ssize(all.numbers) > limits::kMostEvaluatedElements) {
      (void)refuse("its '{0}' passes the limit of {1} numbers", name,
                   limits::kMostEvaluatedElements);
      break;
    }
    const DenseElementsAttr elements = *known;
    if (isa<FloatType>(elements.getElementType())) {
      for (const APFloat& number : elements.getValues<APFloat>()) all.add(number.convertToDouble());
    } else {
      for (const APInt& number : elements.getValues<APInt>()) all.add(number.getSExtValue());
    }
  }
  return all;
}

SmallVector<double> Node::numbers(StringRef name) {
  return llvm::to_vector_of<double>(constant(name).numbers);
}

Shape Node::integers(StringRef name) {
  const Setting setting = constant(name);
  if (setting.integers.size() == setting.numbers.size()) return Shape(ArrayRef(setting.integers));
  return llvm::map_to_vector(setting.numbers, [&](double number) {
    constexpr double kLargest = 0x1p62;
    if (std::trunc(number) == number) {
      return static_cast<int64_t>(std::clamp(number, -kLargest, kLargest));
    }
    (void)refuse("its '{0}' is {1}, and not a whole number", name, number);
    return int64_t{1};
  });
}

int64_t Node::integer(StringRef name, std::optional<int64_t> fallback) {
  const Shape all = integers(name);
  if (all.empty() && !fallback) (void)refuse("it lacks the setting '{0}'", name);
  return all.empty() ? fallback.value_or(1) : all[0];
}

double Node::number(StringRef name, std::optional<double> fallback) {
  const SmallVector<double> all = numbers(name);
  if (all.empty() && !fallback) (void)refuse("it lacks the setting '{0}'", name);
  return all.empty() ? fallback.value_or(1) : all[0];
}

std::string Node::text(StringRef name, StringRef fallback) const {
  const Setting* setting = signature_.setting(op_, name);
  return setting ? setting->text : fallback.str();
}

Tensor Node::scalar(StringRef name, Type element) {
  if (!has(name)) return {};
  const Tensor given = input(name);
  if (given && elementsIn(given) == 1) return convert(reshape(given, {}), element);
  if (given) (void)refuse("its '{0}' must be one number", name);
  return builder_.fill(RankedTensorType::get({}, element), given ? 0 : number(name));
}

Type Node::resultType() {
  const ArrayRef<VariableId> results = signature_.result(op_, 0);
  const program::DataType declared =
      results.empty() ? program::F32 : environment_.model.variables[results[0]].type;
  if (const Type element = elementTypeOf(builder_.getContext(), declared)) return element;
  (void)refuse("its result has the type {0}, which is not supported", dataTypeName(declared));
  return builder_.getF32Type();
}

// Before version 2.5, Paddle had [1] where it now has no dimensions.
Tensor Node::asDeclared(Tensor value, const Variable& declared) {
  if (const Type element = elementTypeOf(builder_.getContext(), declared.type)) {
    value = convert(value, element);
  }
  if (value.rank() == 0 && declared.shape == std::vector<int64_t>{1}) return reshape(value, {1});
  if (!environment_.checksShapes || value.rank() != std::ssize(declared.shape)) return value;
  for (auto [size, wanted] : llvm::zip_equal(value.shape(), declared.shape)) {
    if (wanted < 0 || wanted == size) continue;
    (void)refuse("it gives the shape {0}, where the file has {1}", listText(value.shape()),
                 listText(declared.shape));
  }
  return value;
}

void Node::setResult(size_t index, ArrayRef<Tensor> values) {
  const ArrayRef<VariableId> results = signature_.result(op_, index);
  if (results.empty()) return;
  if (results.size() != values.size()) {
    (void)refuse("it gives {0} tensors, where the file has {1}", values.size(), results.size());
  }
  for (auto [id, value] : llvm::zip(results, values)) {
    const Variable& declared = environment_.model.variables[id];
    // A .pdmodel's types of what Python does not see are not reliable.
    environment_.values[id] = index > 0 && isFromProtobuf() ? value : asDeclared(value, declared);
  }
}

}  // namespace meshwright::paddle_import
