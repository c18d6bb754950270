#include "frontend/onnx/dependencies.h"

#include "frontend/onnx/schema.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"

namespace meshwright::onnx_import {
namespace {

using llvm::StringRef;

void addOuterNames(const onnx::GraphProto& subgraph, std::vector<StringRef>& names) {
  llvm::StringSet<> own;
  own.insert_range(namesDefinedIn(subgraph));
  std::vector<StringRef> read;
  for (const onnx::NodeProto& node : subgraph.node()) llvm::append_range(read, namesRead(node));
  for (const onnx::ValueInfoProto& output : subgraph.output()) read.emplace_back(output.name());
  llvm::copy_if(read, std::back_inserter(names),
                [&](StringRef name) { return !own.contains(name); });
}

}  // namespace

GradientNames::GradientNames(const onnx::NodeProto& node) {
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    const auto& listed = attribute.strings();
    if (attribute.name() == "y") y = attribute.s();
    if (attribute.name() == "zs") cuts.insert(cuts.end(), listed.begin(), listed.end());
    if (attribute.name() != "xs") continue;
    cuts.insert(cuts.begin(), listed.begin(), listed.end());
    variables = listed.size();
  }
}

llvm::StringSet<> variableNames(const onnx::GraphProto& graph) {
  llvm::StringSet<> names;
  for (const onnx::NodeProto& node : graph.node()) {
    if (isGradient(node)) {
      const GradientNames named(node);
      names.insert_range(llvm::ArrayRef(named.cuts).take_front(named.variables));
    }
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g()) names.insert_range(variableNames(attribute.g()).keys());
    }
  }
  return names;
}

llvm::SmallVector<StringRef> namesDefinedIn(const onnx::GraphProto& graph) {
  llvm::SmallVector<StringRef> names;
  for (const onnx::TensorProto& tensor : graph.initializer()) names.push_back(tensor.name());
  for (const onnx::ValueInfoProto& input : graph.input()) names.push_back(input.name());
  for (const onnx::NodeProto& node : graph.node()) llvm::append_range(names, node.output());
  return names;
}

std::vector<StringRef> namesRead(const onnx::NodeProto& node) {
  std::vector<StringRef> names(node.input().begin(), node.input().end());
  if (isGradient(node)) names.push_back(GradientNames(node).y);
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (attribute.has_g()) addOuterNames(attribute.g(), names);
  }
  std::erase(names, "");
  return names;
}

llvm::StringSet<> namesInUse(const onnx::GraphProto& graph) {
  llvm::StringSet<> names;
  for (const onnx::ValueInfoProto& output : graph.output()) names.insert(output.name());
  for (const onnx::NodeProto& node : graph.node()) names.insert_range(namesRead(node));
  return names;
}

Producers::Producers(llvm::ArrayRef<const onnx::GraphProto*> graphs) {
  for (const onnx::GraphProto* graph : graphs) {
    for (const onnx::NodeProto& node : graph->node()) {
      for (const std::string& name : node.output()) nodes_[name] = &node;
    }
  }
  nodes_.erase("");
}

// A graph may be deeper than the call stack.
Ancestry Producers::ancestryOf(llvm::ArrayRef<StringRef> names,
                               llvm::ArrayRef<StringRef> cuts) const {
  struct Visit {
    const onnx::NodeProto* node;
    std::vector<StringRef> unread;
  };
  Ancestry ancestry;
  const llvm::DenseSet<StringRef> ends(cuts.begin(), cuts.end());
  llvm::DenseSet<const onnx::NodeProto*> seen;
  std::vector<Visit> path{{nullptr, names}};
  while (!path.empty()) {
    Visit& visit = path.back();
    if (visit.unread.empty()) {
      if (visit.node) ancestry.nodes.push_back(visit.node);
      path.pop_back();
      continue;
    }
    const StringRef name = visit.unread.back();
    visit.unread.pop_back();
    ancestry.names.insert(name);
    const onnx::NodeProto* node = ends.contains(name) ? nullptr : of(name);
    if (node && seen.insert(node).second) path.push_back({node, namesRead(*node)});
  }
  return ancestry;
}

}  // namespace meshwright::onnx_import
