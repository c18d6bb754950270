// Gradient nodes. One stands for the function from the tensors that it names to its `y`,
// differentiated at the values of its inputs.
#include "dialects/limits.h"
#include "dialects/nn/derivatives.h"
#include "frontend/onnx/dependencies.h"
#include "frontend/onnx/graph.h"
#include "frontend/onnx/node.h"
#include "llvm/Support/SaveAndRestore.h"

namespace meshwright::onnx_import {
namespace {

LogicalResult misnamed(const Node& node, const Twine& fault) {
  return node.fail(fault + "; mend its attributes xs, zs and y");
}

/// Checks the node against the `ancestry` of its y.
LogicalResult checkNames(const Node& node, const GradientNames& names, const Ancestry& ancestry) {
  if (node.inputs().size() != names.cuts.size() ||
      std::cmp_greater(node.outputCount(), names.variables)) {
    return misnamed(node, llvm::formatv("it has {0} inputs and {1} outputs, but needs an input for "
                                        "each of its {2} names and an output for each of {3} xs",
                                        node.inputs().size(), node.outputCount(), names.cuts.size(),
                                        names.variables));
  }
  llvm::StringSet<> seen;
  for (auto [i, name] : llvm::enumerate(names.cuts)) {
    const auto position = static_cast<int>(i);
    if (!seen.insert(name).second) return misnamed(node, "it names '" + name + "' twice");
    if (!node.wantsOutput(position)) continue;
    if (!fn::isFloat(node.input(position))) {
      return misnamed(node, "'" + name + "' is " +
                                fn::typeName(node.input(position).elementType()) +
                                ", which has no gradient");
    }
    if (!ancestry.names.contains(name)) {
      return misnamed(node, "'" + names.y + "' does not depend on '" + name + "'");
    }
  }
  return success();
}

/// Whether one of the named tensors is computed from another, and must be cut off from it.
bool cutsAPath(const GradientNames& names, const Producers& producers) {
  std::vector<StringRef> before;
  for (StringRef name : names.cuts) {
    if (const onnx::NodeProto* node = producers.of(name)) {
      llvm::append_range(before, namesRead(*node));
    }
  }
  const Ancestry ancestry = producers.ancestryOf(before);
  return llvm::any_of(names.cuts, [&](StringRef name) { return ancestry.names.contains(name); });
}

}  // namespace

Result Node::differentiate(Node& node) { return node.graph_.importGradient(node, node.proto_); }

FailureOr<Tensor> GraphImporter::importGradient(Node& node, const onnx::NodeProto& proto) {
  const GradientNames names(proto);
  const Producers producers(graphs_);
  if (!find(names.y) && !producers.of(names.y)) {
    return misnamed(node, "its y, '" + names.y + "', is not in the graph");
  }
  const Ancestry ancestry = producers.ancestryOf(names.y, names.cuts);
  if (llvm::is_contained(ancestry.nodes, &proto) || llvm::is_contained(reevaluating_, &proto)) {
    return misnamed(node, "its y, '" + names.y + "', depends on its own result");
  }
  if (failed(checkNames(node, names, ancestry))) return failure();

  // Usually it asks about the graph as it stands, whose random numbers the gradient then shares.
  SmallVector<Tensor> values = node.inputs();
  Value y = find(names.y) ? find(names.y)->tensor : nullptr;
  if (!y || !reevaluating_.empty() || !llvm::equal(names.cuts, proto.input()) ||
      cutsAPath(names, producers)) {
    for (Tensor& value : values) {
      if (fn::isFloat(value)) value = builder_.make<WatchOp>(value.value());
    }
    if (std::ssize(reevaluating_) == limits::kHighestDerivativeOrder) {
      return node.fail("it lies within " + Twine(limits::kHighestDerivativeOrder) +
                       " other Gradient nodes, which is the limit on the order; use a lower one");
    }
    reevaluating_.push_back(&proto);
    MW_TRY(y, reevaluate(names, values, ancestry, node.opset()));
    reevaluating_.pop_back();
  }
  if (!y || !fn::isFloat(builder_(y))) {
    return misnamed(node, "its y, '" + names.y + "', is not a tensor of floats");
  }

  const auto wanted = llvm::to_vector(llvm::make_filter_range(
      llvm::seq(node.outputCount()), [&](int i) { return node.wantsOutput(i); }));
  if (wanted.empty()) return Tensor();
  // A dependence by name may still be flat, as is that of a linear function's gradient.
  const SmallVector<Tensor> gradients =
      grad(builder_(y), llvm::map_to_vector(wanted, [&](int i) { return values[i]; }), {},
           {.allowUnused = true});
  for (auto [i, gradient] : llvm::zip_equal(wanted, gradients)) node.setOutput(i, gradient);
  return Tensor();
}

FailureOr<Value> GraphImporter::reevaluate(const GradientNames& names, ArrayRef<Tensor> values,
                                           const Ancestry& ancestry, int opset) {
  const llvm::SaveAndRestore outer(entries_);
  const Location place = builder_.getLoc();
  llvm::StringSet<> changed;
  changed.insert_range(names.cuts);
  const auto bindCuts = [&] {
    for (auto [name, value] : llvm::zip_equal(names.cuts, values)) entries_[name] = {value};
  };
  bindCuts();
  for (const onnx::NodeProto* proto : ancestry.nodes) {
    const auto isChanged = [&](StringRef name) { return changed.contains(name); };
    const auto isMissing = [&](StringRef name) { return !name.empty() && !find(name); };
    if (llvm::none_of(namesRead(*proto), isChanged) && llvm::none_of(proto->output(), isMissing)) {
      continue;
    }
    if (failed(importNode(*proto, opset, nullptr))) return failure();
    changed.insert_range(proto->output());
    bindCuts();  // One of them may be another output of that node.
  }
  builder_.setLoc(place);
  return find(names.y) ? find(names.y)->tensor : nullptr;
}

}  // namespace meshwright::onnx_import
