// What exporters say about a model besides its arithmetic.
#pragma once

#include "dialects/mlir.h"
#include "onnx/onnx_pb.h"

namespace meshwright::onnx_import {

/// The entry of that key among a proto's `metadata_props`, or empty.
template <typename Proto>
StringRef property(const Proto& proto, StringRef key) {
  for (const onnx::StringStringEntryProto& entry : proto.metadata_props()) {
    if (entry.key() == key) return entry.value();
  }
  return "";
}

/// Keeps the order of a repeated field's other entries, and their addresses.
template <typename List, typename Predicate>
void eraseIf(List& list, Predicate isErased) {
  int kept = 0;
  for (int i = 0; i < list.size(); ++i) {
    if (!isErased(list[i])) list.SwapElements(i, kept++);
  }
  list.DeleteSubrange(kept, list.size() - kept);
}

/// The strings of a Python list, "['a', 'b']".
SmallVector<std::string> listItems(StringRef text);

/// The first few `items`, each between `quote`s, for a message: "'a', 'b' and 7 more".
std::string someOf(ArrayRef<std::string> items, StringRef quote);

/// Where in the user's program a node comes from.
struct Origin {
  explicit Origin(const onnx::NodeProto& proto);

  /// "node 'n' (Add) in blocks.0 at model.py:12".
  std::string describe() const;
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

/// "model.py:12" if `node` seems to come from a torch.autograd.Function, or else empty.
std::string placeOfCustomFunction(const onnx::NodeProto& node);

}  // namespace meshwright::onnx_import
