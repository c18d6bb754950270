// One ONNX node as its converter sees it. ONNX's schema has been checked by then: required inputs
// and attributes are there, with the types that the standard allows. Shapes have not been.
#pragma once

#include "frontend/functions/shapes.h"
#include "frontend/onnx/entry.h"

namespace onnx {
class AttributeProto;
class NodeProto;
}  // namespace onnx

namespace meshwright::onnx_import {

using namespace nn;  // NOLINT(google-build-using-namespace)
using fn::moveDim;
using fn::withUnitDims;

class GraphImporter;
struct Origin;

/// A node's first output. It is null if the converter has set the outputs itself.
using Result = FailureOr<Tensor>;

class Node {
 public:
  Node(GraphImporter& graph, const onnx::NodeProto& proto, const Origin& origin, int opset)
      : graph_(graph), proto_(proto), origin_(origin), opset_(opset) {}

  Builder& builder() const;
  int opset() const { return opset_; }

  // The exporter drops some of what decides a gradient, but records the call that it translated.
  /// Whether this node stands for PyTorch's operator `op`, such as "embedding".
  bool isFromTorch(StringRef op) const;
  /// That call's argument at `position` as Python wrote it, or empty. No list may come before it.
  StringRef torchArgument(StringRef op, size_t position) const;
  /// Likewise, if it is a number.
  std::optional<double> torchNumber(StringRef op, size_t position) const;

  /// Null for an optional input that is left out, and for a sequence.
  Tensor input(int i) const;
  SmallVector<Tensor> inputs() const;
  SmallVector<Tensor> sequenceInput(int i) const;
  /// The inputs from `first` on, be they tensors or sequences.
  SmallVector<Entry> entries(int first) const;

  /// Null unless `tensor`, which is an input, is known now and small.
  DenseElementsAttr constantOf(Tensor tensor) const;
  /// Likewise, but it fails with the reason. `role` starts the message: "its condition".
  FailureOr<DenseElementsAttr> requireConstant(Tensor tensor, const Twine& role) const;
  /// The values of an input that must be known now, such as a shape.
  FailureOr<Shape> constantIntegers(int i) const;
  FailureOr<int64_t> constantInteger(int i) const;
  FailureOr<double> constantNumber(int i) const;
  FailureOr<SmallVector<double>> constantNumbers(int i) const;
  /// A list that is input `i` or, in older opsets, an attribute; or else `fallback`.
  FailureOr<Shape> list(int i, StringRef attribute, ArrayRef<int64_t> fallback = {}) const;

  bool has(StringRef attribute) const { return find(attribute) != nullptr; }
  int64_t integer(StringRef attribute, int64_t fallback = 0) const;
  bool flag(StringRef attribute, bool fallback = false) const;
  double number(StringRef attribute, double fallback) const;
  StringRef text(StringRef attribute, StringRef fallback = "") const;
  Shape integers(StringRef attribute) const;
  SmallVector<StringRef> texts(StringRef attribute) const;
  /// A text attribute that must be one of `choices`, the first being the default.
  FailureOr<StringRef> choice(StringRef attribute, ArrayRef<StringRef> choices) const;
  FailureOr<Type> elementType(StringRef attribute) const;
  /// An attribute that holds a tensor, a number or a list of numbers.
  Result tensor(StringRef attribute) const;

  int outputCount() const;
  bool wantsOutput(int i) const;
  void setOutput(int i, Value tensor);
  void setEntry(int i, const Entry& entry);
  void setSequenceOutput(ArrayRef<Tensor> tensors);

  /// Whether PyTorch wrote the file, with either exporter.
  bool isInTorchExport() const;
  /// A buffer's value after the updates of earlier nodes.
  Tensor latest(Tensor buffer) const;
  /// Gives `buffer`, an nn.buffer, its value for later nodes' `latest` and for the next step.
  void update(Tensor buffer, Tensor next);

  /// A converter: puts the standard's definition of the operator in the node's place.
  static Result expandDefinition(Node& node);
  /// The converter of Gradient.
  static Result differentiate(Node& node);
  /// Imports the subgraph in `attribute` on `arguments`. It must have `count` outputs.
  FailureOr<SmallVector<Entry>> callSubgraph(StringRef attribute, ArrayRef<Entry> arguments,
                                             int count);

  /// The dimension that `axis` names. A negative one counts from the end.
  FailureOr<int64_t> dim(int64_t axis, int64_t rank) const;
  /// Likewise for distinct axes, in their order.
  FailureOr<Shape> dims(ArrayRef<int64_t> axes, int64_t rank) const;
  /// The attribute `axis`, as a dimension of the first input.
  FailureOr<int64_t> axis(int64_t fallback) const {
    return dim(integer("axis", fallback), input(0).rank());
  }
  /// Fails if so many rounds are too many to unroll.
  LogicalResult checkRounds(int64_t rounds) const;
  /// Fails if no tensor can have `shape`.
  LogicalResult checkShape(ArrayRef<int64_t> shape) const;
  /// All the inputs, broadcast to one shape.
  FailureOr<SmallVector<Tensor>> broadcastInputs() const;

  /// Reports that the node breaks the standard. `format` is as for llvm::formatv. The errors of
  /// frontend/functions are reported this way too.
  template <typename... Args>
  LogicalResult invalid(const char* format, Args&&... args) const {
    return fail(llvm::formatv(format, std::forward<Args>(args)...) +
                "; check the input shapes in the plan, or export the model again");
  }
  /// Reports a cause and its remedy, at the node.
  LogicalResult fail(const Twine& message) const;

 private:
  const onnx::AttributeProto* find(StringRef attribute) const;
  FailureOr<DenseElementsAttr> constantInput(int i) const;
  FailureOr<Attribute> constantScalar(int i) const;

  GraphImporter& graph_;
  const onnx::NodeProto& proto_;
  const Origin& origin_;
  int opset_;
};

Tensor toIndices(Tensor integers);

}  // namespace meshwright::onnx_import
