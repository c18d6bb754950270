#include "frontend/onnx/ops/table.h"

#include "frontend/onnx/import.h"
#include "frontend/onnx/metadata.h"
#include "frontend/onnx/schema.h"
#include "llvm/ADT/StringMap.h"

namespace meshwright::onnx_import {
namespace {

constexpr size_t kMostNodesShown = 5;

struct Family {
  StringLiteral title;
  Converters (*converters)();
};

constexpr Family kFamilies[] = {
    {"Arithmetic and logic", elementwiseConverters},
    {"Activations", activationConverters},
    {"Reductions", reductionConverters},
    {"Products", productConverters},
    {"Convolution and pooling", convolutionConverters},
    {"Normalization", normalizationConverters},
    {"Attention", attentionConverters},
    {"Recurrent layers", recurrentConverters},
    {"Losses", lossConverters},
    {"Shapes", shapeConverters},
    {"Interpolation", resizeConverters},
    {"Cutting and joining", slicingConverters},
    {"Indexing", indexingConverters},
    {"Constants", constantConverters},
    {"Random", randomConverters},
    {"Sequences and branches", sequenceConverters},
    {"Loops", loopConverters},
};

llvm::StringMap<Converter> allConverters() {
  llvm::StringMap<Converter> table;
  for (const Family& family : kFamilies) {
    for (auto [name, converter] : family.converters()) table[name] = converter;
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

std::string meshwright::onnxOperatorTable() {
  std::string table = "| Family | Operators |\n|---|---|\n";
  for (const onnx_import::Family& family : onnx_import::kFamilies) {
    const onnx_import::Converters converters = family.converters();
    SmallVector<StringRef> names(llvm::make_first_range(converters));
    llvm::sort(names);
    table += llvm::formatv("| {0} | {1} |\n", family.title, llvm::join(names, ", ")).str();
  }
  return table + "| Derivatives | Gradient |\n";
}
