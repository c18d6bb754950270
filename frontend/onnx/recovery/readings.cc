#include "frontend/onnx/recovery/readings.h"

#include "frontend/onnx/state.h"

namespace meshwright::onnx_import {
namespace {

using Form = Reading::Form;

constexpr int kNone = -1;

/// How the exporter translates a call: the argument that goes to each input of a node.
struct Translation {
  StringRef onnxOp;
  /// The operators' names, or with a "*" their common start.
  SmallVector<StringRef, 4> torchOps;
  SmallVector<int, 5> arguments;
  /// That of the second input.
  Form form = Form::Same;
};

ArrayRef<Translation> translations() {
  static const std::vector<Translation> kAll{
      {"Gemm", {"linear"}, {0, 1, 2}},
      {"MatMul", {"linear"}, {0, 1}, Form::Transposed},
      {"Transpose", {"linear"}, {1}},
      {"Add", {"linear"}, {kNone, 2}},
      {"Gemm", {"addmm"}, {1, 2, 0}},
      {"Conv", {"conv*"}, {0, 1, 2}},
      {"ConvTranspose", {"conv*"}, {0, 1, 2}},
      {"Gather", {"embedding"}, {0, 1}},
      {"LayerNormalization", {"layer_norm", "native_layer_norm"}, {0, 2, 3}},
      {"RMSNormalization", {"rms_norm"}, {0, 2}},
      {"BatchNormalization", {"_native_batch_norm*", "native_batch_norm"}, {0, 1, 2, 3, 4}},
      {"InstanceNormalization", {"instance_norm"}, {0, 1, 2}},
      {"GroupNormalization", {"group_norm"}, {0, 2, 3}},
      {"Mul", {"group_norm"}, {kNone, 2}, Form::Unsqueezed},
      {"Add", {"group_norm"}, {kNone, 3}, Form::Unsqueezed},
      {"PRelu", {"prelu"}, {0, 1}, Form::Unsqueezed},
      {"MatMul", {"matmul", "mm", "bmm"}, {0, 1}},
      {"Add", {"add"}, {0, 1}},
      {"Sub", {"sub", "mse_loss"}, {0, 1}},
      {"Mul", {"mul"}, {0, 1}},
      {"Div", {"div"}, {0, 1}},
      {"Pow", {"pow"}, {0, 1}},
      {"Max", {"maximum"}, {0, 1}},
      {"Min", {"minimum"}, {0, 1}},
      {"Where", {"where"}, {0, 1, 2}},
  };
  return kAll;
}

bool matches(StringRef pattern, StringRef op) {
  return pattern.consume_back("*") ? op.starts_with(pattern) : op == pattern;
}

}  // namespace

Reading readingOf(const onnx::NodeProto& node, const TorchCall& call, int slot) {
  if (node.op_type() == "Concat" && call.op == "cat" &&
      std::ssize(call.tensors) == node.input_size()) {
    const StringRef name = call.tensors[slot];
    return {StringRef(name.data() - 1, name.size() + 1)};
  }
  if (call.keywords.contains("alpha")) return {};
  for (const Translation& known : translations()) {
    if (known.onnxOp != node.op_type() || slot >= std::ssize(known.arguments) ||
        llvm::none_of(known.torchOps, [&](StringRef op) { return matches(op, call.op); })) {
      continue;
    }
    const int position = known.arguments[slot];
    const bool isLeftOut = position != kNone && call.argument(position).empty();
    return {isLeftOut ? "None" : call.argument(position), slot == 1 ? known.form : Form::Same};
  }
  return {};
}

bool isView(StringRef callName) {
  return llvm::is_contained<StringRef>(
      {"alias", "clone", "contiguous", "detach", "expand", "getitem", "permute", "repeat", "slice",
       "squeeze", "t", "transpose", "unsqueeze", "view", "_to_copy", "_unsafe_view", "type_as"},
      operatorOfName(callName));
}

bool makesConstant(StringRef callName) {
  StringRef op = operatorOfName(callName);
  op.consume_front("new_");
  op.consume_back("_like");
  return llvm::is_contained<StringRef>({"ones", "zeros", "full", "empty", "eye", "arange",
                                        "linspace", "scalar_tensor", "lift_fresh_copy"},
                                       op);
}

Calls::Calls(onnx::GraphProto& graph) {
  llvm::StringMap<size_t> byName;
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    TorchCall call(node);
    const size_t index = call.name.empty()
                             ? groups_.size()
                             : byName.try_emplace(call.name, groups_.size()).first->second;
    known_.insert(call.name);
    if (index == groups_.size()) groups_.push_back({std::move(call), {}});
    groups_[index].nodes.push_back(&node);
    for (const std::string& name : node.output()) {
      makers_[name] = index;
      known_.insert(name);
    }
  }
  for (const onnx::TensorProto& tensor : graph.initializer()) known_.insert(tensor.name());
  for (const auto* list : {&graph.input(), &graph.output()}) {
    for (const onnx::ValueInfoProto& value : *list) {
      placeholders_[value.name()] = property(value, "pkg.torch.onnx.original_node_name");
      known_.insert(value.name());
      known_.insert(placeholders_[value.name()]);
    }
  }
  known_.insert_range(stateByPlaceholder(graph).keys());
}

const Calls::Group* Calls::makerOf(StringRef value) const {
  const auto found = makers_.find(value);
  return found == makers_.end() ? nullptr : &groups_[found->second];
}

SmallVector<StringRef> Calls::vanishedArguments(const TorchCall& call) const {
  SetVector<StringRef> names;
  for (const StringRef name : call.tensors) {
    if (!known_.contains(name)) names.insert(name);
  }
  return {names.begin(), names.end()};
}

bool Calls::isArgumentOf(StringRef value, const TorchCall& call) const {
  const Group* maker = makerOf(value);
  return llvm::any_of(call.tensors, [&](StringRef name) {
    return name == value || name == placeholders_.lookup(value) ||
           (maker && name == maker->call.name);
  });
}

}  // namespace meshwright::onnx_import
