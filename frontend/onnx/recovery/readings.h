// Which of a PyTorch call's arguments a node reads, and which calls have left no trace.
#pragma once

#include "frontend/onnx/torch_call.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"

namespace meshwright::onnx_import {

struct Reading {
  /// What the exporter does to the argument first. Its optimizer folds that into a stored tensor.
  enum class Form : uint8_t { Same, Transposed, Unsqueezed };

  /// As Python wrote it. Empty if it is not known.
  StringRef argument;
  Form form = Form::Same;

  /// Empty for a number or None.
  StringRef tensor() const { return argument.starts_with("%") ? argument.drop_front() : ""; }
};

Reading readingOf(const onnx::NodeProto& node, const TorchCall& call, int slot);

/// Whether the call of that name only rearranges its argument, or repeats it.
bool isView(StringRef callName);
/// Whether it makes a tensor from numbers alone.
bool makesConstant(StringRef callName);

/// A graph's nodes by the calls that they come from.
class Calls {
 public:
  explicit Calls(onnx::GraphProto& graph);

  struct Group {
    TorchCall call;
    SmallVector<onnx::NodeProto*> nodes;
  };
  const std::vector<Group>& groups() const { return groups_; }

  /// Null for an input or an initializer.
  const Group* makerOf(StringRef value) const;
  /// The tensors that `call` takes and that the graph no longer has, apart from the model's state.
  SmallVector<StringRef> vanishedArguments(const TorchCall& call) const;
  /// Whether `value` is one of `call`'s arguments under its own name.
  bool isArgumentOf(StringRef value, const TorchCall& call) const;

 private:
  std::vector<Group> groups_;
  llvm::StringMap<size_t> makers_;
  llvm::StringSet<> known_;
  /// What the calls name an input that the user has renamed.
  llvm::StringMap<StringRef> placeholders_;
};

}  // namespace meshwright::onnx_import
