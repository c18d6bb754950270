// Walks an ONNX graph and keeps the nn value of each of its names.
#pragma once

#include "dialects/nn/builder.h"
#include "frontend/import/built_ops.h"
#include "frontend/onnx/dependencies.h"
#include "frontend/onnx/devices.h"
#include "frontend/onnx/entry.h"
#include "frontend/onnx/inputs.h"
#include "frontend/onnx/state.h"
#include "frontend/onnx/tensors.h"
#include "llvm/ADT/StringMap.h"

namespace meshwright::onnx_import {

class Node;

class GraphImporter {
 public:
  /// Appends ops to `body`, and the values of parameters and buffers to `weights`.
  GraphImporter(const ModelFile& file, const Devices& devices, MLIRContext* context, Block& body,
                TensorSet& weights);

  LogicalResult importModel(const InputShapes& shapes);

  /// Converts the nodes of `graph`. Those of an operator's definition stand for their `caller`.
  LogicalResult importNodes(const onnx::GraphProto& graph, int opset, const Origin* caller);

  /// Imports `subgraph` for `node`, and returns its outputs. Its names hide others meanwhile.
  FailureOr<SmallVector<Entry>> importSubgraph(const onnx::GraphProto& subgraph,
                                               ArrayRef<Entry> arguments, Node& node);

  /// Null if nothing has that name.
  const Entry* find(StringRef name) const;
  /// What a Gradient node names as a variable becomes an nn.watch, so that nothing fuses across it.
  void bind(StringRef name, Entry entry);

  FailureOr<nn::Tensor> importGradient(Node& node, const onnx::NodeProto& proto);

  /// An op for a stored tensor. A large constant becomes a buffer, to stay out of the IR's text.
  absl::StatusOr<Value> importTensor(const onnx::TensorProto& proto, Role role,
                                     const std::string& name);

  /// A buffer's value after the updates so far, or else `tensor` itself.
  Value latest(Value tensor) const {
    return updates_.contains(tensor) ? updates_.lookup(tensor) : tensor;
  }
  void update(Value buffer, Value next) { updates_[buffer] = next; }

  /// The elements of `tensor`, if it is small and follows from constants alone.
  absl::StatusOr<DenseElementsAttr> evaluate(Value tensor) { return built_.evaluate(tensor); }

  const ModelFile& file() const { return file_; }
  nn::Builder& builder() { return builder_; }
  std::string uniqueSuffix() { return "_" + std::to_string(suffixes_++); }

  /// Reports "PATH: `message`".
  LogicalResult fail(const Twine& message) const;

 private:
  using Names = google::protobuf::RepeatedPtrField<std::string>;
  using Bindings = SmallVector<std::pair<StringRef, Value>>;

  LogicalResult importSources(const InputShapes& shapes);
  LogicalResult importNode(const onnx::NodeProto& proto, int opset, const Origin* caller);
  LogicalResult checkInputs(const onnx::NodeProto& proto, int opset, const Origin& origin);
  /// Checks the new ops, and the work so far against its limits.
  LogicalResult checkProgress(const Node& node);
  /// Binds those of `names` that the node has shardings for to marked values. Returns the old ones.
  FailureOr<Bindings> markTensors(const onnx::NodeProto& node, const Names& names,
                                  const Origin& origin);
  FailureOr<Value> marked(Value tensor, const Placement& placement, const Origin& origin);
  void nameResults(const onnx::NodeProto& proto);
  LogicalResult importOutputs();
  /// A Gradient's y, with `values` in place of the tensors that it names.
  FailureOr<Value> reevaluate(const GradientNames& names, ArrayRef<nn::Tensor> values,
                              const Ancestry& ancestry, int opset);

  const ModelFile& file_;
  const Devices& devices_;
  TensorSet& weights_;
  nn::Builder builder_;
  TensorReader reader_;
  llvm::StringMap<Entry> entries_;
  /// The graphs being imported, the outermost first.
  SmallVector<const onnx::GraphProto*> graphs_;
  llvm::StringSet<> variables_;
  /// The Gradient nodes whose y is being computed anew.
  SmallVector<const onnx::NodeProto*> reevaluating_;
  BuiltOps built_;
  /// A loop's body stores its tensors once.
  DenseMap<const onnx::TensorProto*, Value> stored_;
  llvm::MapVector<Value, Value> updates_;
  int64_t nodes_ = 0;
  int64_t rounds_ = 0;
  int64_t tensorUses_ = 0;
  int suffixes_ = 0;
};

}  // namespace meshwright::onnx_import
