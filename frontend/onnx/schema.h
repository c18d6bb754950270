// What libonnx knows about operators. Its exceptions end here.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "onnx/onnx_pb.h"

namespace meshwright::onnx_import {

inline bool isStandardDomain(std::string_view domain) {
  return domain.empty() || domain == "ai.onnx";
}

inline bool isGradient(const onnx::NodeProto& node) {
  return node.domain() == "ai.onnx.preview.training" && node.op_type() == "Gradient";
}

using Opsets = google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>;

/// The version of the standard operators. Of several, the highest counts.
std::optional<int64_t> standardOpsetIn(const Opsets& opsets);
absl::Status checkOpset(int64_t opset);

/// Checks the numbers of inputs and outputs, the attributes, and the inputs' element types.
/// `inputTypes` are in ONNX's notation, "tensor(float)", and empty where there is none to check.
absl::Status checkAgainstSchema(const onnx::NodeProto& node, int opset,
                                std::span<const std::string> inputTypes);

/// Nodes that compute a node's outputs from its inputs.
struct Definition {
  onnx::GraphProto graph;
  int opset = 0;
};

/// The standard's definition of `node` by other operators. `suffix` makes its own names unique.
absl::StatusOr<Definition> definitionOf(const onnx::NodeProto& node, int opset,
                                        const std::vector<onnx::TypeProto>& inputTypes,
                                        const std::string& suffix);

}  // namespace meshwright::onnx_import
