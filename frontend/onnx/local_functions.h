// Replaces calls of functions by their bodies. ONNX's own inliner has no bound on what it makes,
// and ignores the defaults of attributes.
#pragma once

#include "absl/status/status.h"
#include "onnx/onnx_pb.h"

namespace meshwright::onnx_import {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

/// The nodes of `function` for one `call`. The function's own names gain `suffix`.
Nodes bodyForCall(const onnx::FunctionProto& function, const onnx::NodeProto& call,
                  const std::string& suffix);

/// Also holds the graph to the limits on nodes and on nesting. `opset` is the model's.
absl::Status inlineLocalFunctions(onnx::ModelProto& model, int opset);

/// The opset of the function that `node` comes from, or else that of the graph `around` it.
int opsetOf(const onnx::NodeProto& node, int around);

}  // namespace meshwright::onnx_import
