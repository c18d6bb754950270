#include "frontend/onnx/ops/table.h"

#include "frontend/onnx/metadata.h"
#include "frontend/onnx/schema.h"
#include "llvm/ADT/StringMap.h"

namespace meshwright::onnx_import {
namespace {

constexpr size_t kMostNodesShown = 5;

llvm::StringMap<Converter> allConverters() {
  llvm::StringMap<Converter> table;
  for (auto family :
       {activationConverters, attentionConverters, constantConverters, convolutionConverters,
        elementwiseConverters, indexingConverters, lossConverters, normalizationConverters,
        productConverters, randomConverters, reductionConverters, sequenceConverters,
        shapeConverters, slicingConverters}) {
    for (auto [name, converter] : family()) table[name] = converter;
  }
  return table;
}

}  // namespace

Converter findConverter(const onnx::NodeProto& node) {
  static const llvm::StringMap<Converter> kTable = allConverters();
  if (isGradient(node)) return Node::differentiate;
  return isStandardDomain(node.domain()) ? kTable.lookup(node.op_type()) : nullptr;
}

std::string describeUnsupported(const onnx::GraphProto& graph) {
  std::map<std::string, std::vector<const onnx::NodeProto*>> nodesByOp;
  for (const onnx::NodeProto& node : graph.node()) {
    if (findConverter(node)) continue;
    const std::string domain = isStandardDomain(node.domain()) ? "" : node.domain() + ".";
    nodesByOp[domain + node.op_type()].push_back(&node);
  }
  if (nodesByOp.empty()) return "";
  std::string text =
      "unsupported operators: " + llvm::join(llvm::make_first_range(nodesByOp), ", ") +
      "; write these parts of the model with the operators listed in docs/import.md:";
  for (const auto& [op, nodes] : nodesByOp) {
    for (const onnx::NodeProto* node : ArrayRef(nodes).take_front(kMostNodesShown)) {
      text += "\n  " + Origin(*node).describe();
    }
    if (nodes.size() > kMostNodesShown) {
      text += llvm::formatv("\n  and {0} more of {1}", nodes.size() - kMostNodesShown, op).str();
    }
  }
  return text;
}

}  // namespace meshwright::onnx_import
