// The call of a PyTorch operator that the exporter records on each node that it made of it.
#pragma once

#include "dialects/mlir.h"
#include "onnx/onnx_pb.h"

namespace meshwright::onnx_import {

/// Points into the node. All is empty if the node has no such record.
struct TorchCall {
  explicit TorchCall(const onnx::NodeProto& node);

  /// Empty if there are not so many.
  StringRef argument(int position) const;

  /// What later calls name its result: "linear_1".
  StringRef name;
  /// "linear".
  StringRef op;
  /// As Python wrote them: "%x", "[4, 2]", "None".
  SmallVector<StringRef> arguments;
  StringRef keywords;
  /// The names of the tensors among all of those, without their "%".
  SmallVector<StringRef> tensors;
};

/// The operator after which a call's result is named: "linear" for "linear_1".
StringRef operatorOfName(StringRef name);

}  // namespace meshwright::onnx_import
