// The table from an operator's name to its converter. Each file here adds a family's rows.
#pragma once

#include "frontend/onnx/node.h"

namespace onnx {
class GraphProto;
}  // namespace onnx

namespace meshwright::onnx_import {

using Converter = Result (*)(Node&);
using Converters = std::vector<std::pair<StringRef, Converter>>;

template <typename Op>
Result unary(Node& node) {
  return apply<Op>(node.input(0));
}

template <Tensor (*formula)(Tensor)>
Result byFormula(Node& node) {
  return formula(node.input(0));
}

Converters activationConverters();
Converters attentionConverters();
Converters constantConverters();
Converters convolutionConverters();
Converters elementwiseConverters();
Converters indexingConverters();
Converters loopConverters();
Converters lossConverters();
Converters normalizationConverters();
Converters productConverters();
Converters randomConverters();
Converters recurrentConverters();
Converters reductionConverters();
Converters resizeConverters();
Converters sequenceConverters();
Converters shapeConverters();
Converters slicingConverters();

/// Null if the node's operator is not supported.
Converter findConverter(const onnx::NodeProto& node);

/// A message about all the nodes of `graph` that have no converter; empty if there are none.
std::string describeUnsupported(const onnx::GraphProto& graph);

}  // namespace meshwright::onnx_import
