// Which values of an ONNX graph each node needs, by name.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"
#include "onnx/onnx_pb.h"

namespace meshwright::onnx_import {

/// The tensors that a Gradient node's attributes name.
struct GradientNames {
  explicit GradientNames(const onnx::NodeProto& node);

  llvm::StringRef y;
  /// `xs`, then `zs`.
  std::vector<llvm::StringRef> cuts;
  size_t variables = 0;
};

/// The names in the `xs` of any Gradient node in `graph` or its subgraphs.
llvm::StringSet<> variableNames(const onnx::GraphProto& graph);

/// Its initializers, its inputs and its nodes' outputs.
llvm::SmallVector<llvm::StringRef> namesDefinedIn(const onnx::GraphProto& graph);

/// Its inputs, a Gradient's `y`, and what its subgraphs take from around them.
std::vector<llvm::StringRef> namesRead(const onnx::NodeProto& node);

/// All that its nodes read, and its outputs.
llvm::StringSet<> namesInUse(const onnx::GraphProto& graph);

/// What it takes to compute some values.
struct Ancestry {
  /// Each comes after those that it reads from, unless they form a cycle.
  std::vector<const onnx::NodeProto*> nodes;
  /// The values themselves, and all that the nodes read.
  llvm::StringSet<> names;
};

class Producers {
 public:
  /// Later graphs lie within earlier ones.
  explicit Producers(llvm::ArrayRef<const onnx::GraphProto*> graphs);

  /// Null for an input, an initializer or an unknown name.
  const onnx::NodeProto* of(llvm::StringRef name) const { return nodes_.lookup(name); }
  /// The search ends at `cuts`.
  Ancestry ancestryOf(llvm::ArrayRef<llvm::StringRef> names,
                      llvm::ArrayRef<llvm::StringRef> cuts = {}) const;

 private:
  llvm::StringMap<const onnx::NodeProto*> nodes_;
};

}  // namespace meshwright::onnx_import
