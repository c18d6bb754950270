// The edits of a graph that recovery makes. Nodes and initializers stay where they are in memory
// until `finish`.
#pragma once

#include <list>

#include "frontend/onnx/recovery/recovery.h"
#include "frontend/onnx/tensors.h"
#include "llvm/ADT/StringMap.h"

namespace meshwright::onnx_import {

class Editor {
 public:
  explicit Editor(ModelFile& file);

  const onnx::ModelProto& model() const { return *file_.model; }
  onnx::GraphProto& graph() const { return *file_.model->mutable_graph(); }
  int opset() const { return file_.opset; }

  /// Null unless an initializer has that name.
  const onnx::TensorProto* stored(StringRef name) const { return stored_.lookup(name); }
  bool lacksValues() const { return !file_.absent.empty(); }
  absl::StatusOr<HostTensor> read(const onnx::TensorProto& tensor);
  /// Adds an initializer of the element type `code`.
  void store(StringRef name, int code, const HostTensor& contents, Role role);
  /// Adds a constant, and returns its name.
  std::string storeConstant(onnx::TensorProto tensor);

  void rewire(onnx::NodeProto& node, int slot, const std::string& name);
  /// Passes input `slot` of `node` through a new node, which has `node`'s place in the model.
  onnx::NodeProto& interpose(onnx::NodeProto& node, int slot, StringRef opType);

  /// Puts the new nodes in, and drops the initializers that nothing reads any more.
  Recovery finish() &&;

  Recovery found;

 private:
  std::string newName() { return "val_" + std::to_string(kFirstNumber + names_++); }

  static constexpr int64_t kFirstNumber = 1'000'000'000;

  ModelFile& file_;
  TensorReader reader_;
  llvm::StringMap<const onnx::TensorProto*> stored_;
  std::map<const onnx::NodeProto*, std::list<onnx::NodeProto>> before_;
  int64_t names_ = 0;
};

/// For the exporter that records each node's call.
absl::Status recoverFromCalls(Editor& editor);
void restoreDroppedCalls(Editor& editor);
/// For any other file, PyTorch's older exporter's above all.
absl::Status recoverFromNames(Editor& editor);

}  // namespace meshwright::onnx_import
