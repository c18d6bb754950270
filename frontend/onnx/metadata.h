// What exporters say about a model besides its arithmetic.
#pragma once

#include "dialects/mlir.h"
#include "llvm/ADT/StringMap.h"
#include "onnx/onnx_pb.h"

namespace meshwright::onnx_import {

/// Where in the user's program a node comes from.
struct Origin {
  explicit Origin(const onnx::NodeProto& proto);

  /// "node 'n' (Add) in blocks.0 at model.py:12".
  std::string describe() const;
  /// `"blocks.0.up"(fused<{classes = [...], node = "n", scopes = [...]}>["model.py":12:0])`.
  Location location(MLIRContext* context) const;

  std::string node;
  std::string opType;
  /// The paths of the modules around the node, outermost first, and their classes.
  SmallVector<std::string> scopes;
  SmallVector<std::string> classes;
  /// The PyTorch operator that became the node: "aten.embedding.default".
  std::string torchOp;
  /// Its positional arguments as Python wrote them: "%p_weight, %x, 0".
  std::string torchArguments;
  std::string file;
  unsigned line = 0;
};

/// Whether the exporter made `name` up, so that it means nothing to the user.
bool isTemporaryName(StringRef name);

enum class Role : uint8_t { Parameter, Buffer, Constant };

/// The role of each initializer of `model`, in order.
std::vector<Role> initializerRoles(const onnx::ModelProto& model);

/// The other names of each tied parameter, by the name that the exporter kept.
llvm::StringMap<SmallVector<StringRef>> parameterAliases(const onnx::GraphProto& graph);

/// The buffers and parameters that the model's `forward` changes in place.
SmallVector<StringRef> updatedState(const onnx::GraphProto& graph);

/// "model.py:12" if `node` seems to come from a torch.autograd.Function, or else empty.
std::string placeOfCustomFunction(const onnx::NodeProto& node);

/// Whether PyTorch wrote `model` without recording the calls that it translated.
bool lacksTorchMetadata(const onnx::ModelProto& model);

/// A sign that the exporter's optimizer rewrote `model`; empty if there is none.
std::string signOfOptimizer(const onnx::ModelProto& model);

}  // namespace meshwright::onnx_import
