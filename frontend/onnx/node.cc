#include "frontend/onnx/node.h"

#include <array>
#include <charconv>
#include <cmath>

#include "dialects/limits.h"
#include "frontend/functions/broadcasting.h"
#include "frontend/onnx/graph.h"
#include "llvm/ADT/APSInt.h"
#include "llvm/ADT/StringExtras.h"

namespace meshwright::onnx_import {
namespace {

template <typename List>
Tensor listedVector(Builder& builder, const List& values, Type element) {
  return builder.constant(DenseElementsAttr::get(RankedTensorType::get({values.size()}, element),
                                                 ArrayRef(values.data(), values.size())));
}

/// The Python number that an attribute holds as a float32: one of the call's `arguments`, or else
/// a default or a keyword, which is taken to be the shortest decimal that rounds to `stored`.
double unrounded(float stored, StringRef arguments) {
  double number = 0;
  for (const StringRef text : llvm::split(arguments, ", ")) {
    if (llvm::to_float(text, number) && static_cast<float>(number) == stored) return number;
  }
  std::array<char, 32> digits{};
  std::to_chars(digits.begin(), digits.end(), stored);
  return llvm::to_float(digits.data(), number) ? number : stored;
}

}  // namespace

Builder& Node::builder() const { return graph_.builder(); }

bool Node::isFromTorch(StringRef op) const {
  return StringRef(origin_.torchOp).starts_with(("aten." + op + ".").str());
}

StringRef Node::torchArgument(StringRef op, size_t position) const {
  if (!isFromTorch(op)) return "";
  SmallVector<StringRef> arguments;
  // A tuple of one ends with a comma.
  StringRef(origin_.torchArguments).rtrim(',').split(arguments, ", ");
  return position < arguments.size() ? arguments[position] : "";
}

std::optional<double> Node::torchNumber(StringRef op, size_t position) const {
  const StringRef text = torchArgument(op, position);
  double number = 0;
  if (text.empty() || !llvm::to_float(text, number) || !std::isfinite(number)) return std::nullopt;
  return number;
}

LogicalResult Node::fail(const Twine& message) const {
  return graph_.fail(origin_.describe() + ": " + message);
}

Tensor Node::input(int i) const {
  if (i >= proto_.input_size() || proto_.input(i).empty()) return {};
  return builder()(graph_.find(proto_.input(i))->tensor);
}

SmallVector<Tensor> Node::inputs() const {
  return llvm::map_to_vector(llvm::seq(proto_.input_size()), [&](int i) { return input(i); });
}

SmallVector<Tensor> Node::sequenceInput(int i) const {
  return llvm::map_to_vector(graph_.find(proto_.input(i))->sequence,
                             [&](Value value) { return builder()(value); });
}

SmallVector<Entry> Node::entries(int first) const {
  SmallVector<Entry> found;
  for (int i = first; i < proto_.input_size(); ++i) found.push_back(*graph_.find(proto_.input(i)));
  return found;
}

bool Node::isInTorchExport() const { return graph_.file().model->producer_name() == "pytorch"; }

Tensor Node::latest(Tensor buffer) const { return builder()(graph_.latest(buffer)); }

void Node::update(Tensor buffer, Tensor next) { graph_.update(buffer, next); }

DenseElementsAttr Node::constantOf(Tensor tensor) const {
  return graph_.evaluate(tensor).value_or(nullptr);
}

FailureOr<DenseElementsAttr> Node::requireConstant(Tensor tensor, const Twine& role) const {
  const absl::StatusOr<DenseElementsAttr> values = graph_.evaluate(tensor);
  if (values.ok()) return *values;
  return fail(role + " " + StringRef(values.status().message()));
}

FailureOr<DenseElementsAttr> Node::constantInput(int i) const {
  return requireConstant(input(i), "its input '" + proto_.input(i) + "'");
}

FailureOr<Shape> Node::constantIntegers(int i) const {
  MW_TRY(const DenseElementsAttr values, constantInput(i));
  Shape integers;
  for (const APInt& value : values.getValues<APInt>()) integers.push_back(value.getSExtValue());
  return integers;
}

FailureOr<Attribute> Node::constantScalar(int i) const {
  if (elementsIn(input(i)) != 1) {
    return invalid("its input '{0}' must be one number, but has shape {1}", proto_.input(i),
                   listText(input(i).shape()));
  }
  MW_TRY(const DenseElementsAttr values, constantInput(i));
  return *values.value_begin<Attribute>();
}

FailureOr<int64_t> Node::constantInteger(int i) const {
  MW_TRY(const Attribute value, constantScalar(i));
  if (auto integer = dyn_cast<IntegerAttr>(value)) return integer.getValue().getSExtValue();
  llvm::APSInt truncated(64, /*isUnsigned=*/false);
  bool isExact = false;
  cast<FloatAttr>(value).getValue().convertToInteger(truncated, APFloat::rmTowardZero, &isExact);
  return truncated.getSExtValue();
}

FailureOr<double> Node::constantNumber(int i) const {
  MW_TRY(const Attribute value, constantScalar(i));
  return cast<FloatAttr>(value).getValueAsDouble();
}

FailureOr<SmallVector<double>> Node::constantNumbers(int i) const {
  MW_TRY(const DenseElementsAttr values, constantInput(i));
  return llvm::map_to_vector(values.getValues<Attribute>(), [](Attribute value) {
    auto integer = dyn_cast<IntegerAttr>(value);
    return integer ? static_cast<double>(integer.getValue().getSExtValue())
                   : cast<FloatAttr>(value).getValueAsDouble();
  });
}

FailureOr<Shape> Node::list(int i, StringRef attribute, ArrayRef<int64_t> fallback) const {
  if (input(i)) return constantIntegers(i);
  return has(attribute) ? integers(attribute) : Shape(fallback);
}

const onnx::AttributeProto* Node::find(StringRef attribute) const {
  for (const onnx::AttributeProto& candidate : proto_.attribute()) {
    if (candidate.name() == attribute) return &candidate;
  }
  return nullptr;
}

int64_t Node::integer(StringRef attribute, int64_t fallback) const {
  return has(attribute) ? find(attribute)->i() : fallback;
}

bool Node::flag(StringRef attribute, bool fallback) const {
  return has(attribute) ? find(attribute)->i() != 0 : fallback;
}

double Node::number(StringRef attribute, double fallback) const {
  if (!has(attribute)) return fallback;
  const bool isWide = input(0) && input(0).elementType().isF64() && !origin_.torchOp.empty();
  return isWide ? unrounded(find(attribute)->f(), origin_.torchArguments) : find(attribute)->f();
}

StringRef Node::text(StringRef attribute, StringRef fallback) const {
  return has(attribute) ? StringRef(find(attribute)->s()) : fallback;
}

Shape Node::integers(StringRef attribute) const {
  if (!has(attribute)) return {};
  return {find(attribute)->ints().begin(), find(attribute)->ints().end()};
}

SmallVector<StringRef> Node::texts(StringRef attribute) const {
  if (!has(attribute)) return {};
  return {find(attribute)->strings().begin(), find(attribute)->strings().end()};
}

FailureOr<StringRef> Node::choice(StringRef attribute, ArrayRef<StringRef> choices) const {
  const StringRef chosen = text(attribute, choices.front());
  if (llvm::is_contained(choices, chosen)) return chosen;
  return fail("its " + attribute + " '" + chosen + "' is not supported; use one of " +
              llvm::join(choices, ", "));
}

FailureOr<Type> Node::elementType(StringRef attribute) const {
  const absl::StatusOr<Type> type = elementTypeFromOnnx(builder().getContext(), integer(attribute));
  if (type.ok()) return *type;
  return fail(Twine("its result has ") + type.status().message());
}

Result Node::tensor(StringRef attribute) const {
  using Kind = onnx::AttributeProto;
  const onnx::AttributeProto& stored = *find(attribute);
  Builder& b = builder();
  if (stored.type() == Kind::INT) return b.fill({}, b.getI64IntegerAttr(stored.i()));
  if (stored.type() == Kind::FLOAT) return b.fill({}, b.getF32FloatAttr(stored.f()));
  if (stored.type() == Kind::INTS) return listedVector(b, stored.ints(), b.getI64Type());
  if (stored.type() == Kind::FLOATS) return listedVector(b, stored.floats(), b.getF32Type());
  const absl::StatusOr<Value> value =
      graph_.importTensor(stored.t(), Role::Constant, proto_.output(0));
  if (value.ok()) return b(*value);
  return fail(value.status().message());
}

int Node::outputCount() const { return proto_.output_size(); }

bool Node::wantsOutput(int i) const { return i < outputCount() && !proto_.output(i).empty(); }

void Node::setOutput(int i, Value tensor) {
  if (wantsOutput(i)) graph_.bind(proto_.output(i), {tensor});
}

void Node::setEntry(int i, const Entry& entry) {
  if (wantsOutput(i)) graph_.bind(proto_.output(i), entry);
}

void Node::setSequenceOutput(ArrayRef<Tensor> tensors) {
  graph_.bind(proto_.output(0), {nullptr, {tensors.begin(), tensors.end()}});
}

FailureOr<int64_t> Node::dim(int64_t axis, int64_t rank) const {
  return fn::dimOf(builder()(nullptr), axis, rank);
}

FailureOr<Shape> Node::dims(ArrayRef<int64_t> axes, int64_t rank) const {
  return fn::dimsOf(builder()(nullptr), axes, rank);
}

LogicalResult Node::checkRounds(int64_t rounds) const {
  if (rounds <= limits::kMostRounds) return success();
  return fail("it has " + Twine(rounds) + " rounds or more, each of which would be compiled, and " +
              "the limit is " + Twine(limits::kMostRounds) + "; shorten the loop or the sequence");
}

LogicalResult Node::checkShape(ArrayRef<int64_t> shape) const {
  return fn::checkShape(builder()(nullptr), shape);
}

FailureOr<SmallVector<Tensor>> Node::broadcastInputs() const {
  return fn::broadcastTogether(inputs());
}

Tensor toIndices(Tensor integers) { return convert(integers, integers.builder().getI64Type()); }

}  // namespace meshwright::onnx_import
