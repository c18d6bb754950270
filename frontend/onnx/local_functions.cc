#include "frontend/onnx/local_functions.h"

#include "dialects/limits.h"
#include "frontend/onnx/metadata.h"
#include "frontend/onnx/schema.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "onnx/common/proto_util.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright::onnx_import {
namespace {

constexpr StringLiteral kOpsetKey = "meshwright.opset";
constexpr StringLiteral kCallMark = "__";

/// Turns a copy of a function's nodes into those of one call.
class CallBinder {
 public:
  /// What the call passes is taken from `bytesLeft` at each use. Once that is negative, the nodes
  /// are of no use.
  CallBinder(const onnx::FunctionProto& function, const onnx::NodeProto& call, std::string suffix,
             int64_t& bytesLeft)
      : suffix_(std::move(suffix)), bytesLeft_(bytesLeft) {
    for (auto [i, name] : llvm::enumerate(function.input())) {
      passed_[name] = std::cmp_less(i, call.input_size()) ? call.input(i) : StringRef();
    }
    for (auto [name, given] : llvm::zip(function.output(), call.output())) {
      if (!given.empty()) passed_[name] = given;
    }
    for (const auto* list : {&function.attribute_proto(), &call.attribute()}) {
      for (const onnx::AttributeProto& attribute : *list) values_[attribute.name()] = &attribute;
    }
  }

  void bind(Nodes& nodes) {
    for (onnx::NodeProto& node : nodes) {
      for (std::string& name : *node.mutable_input()) rename(name);
      for (std::string& name : *node.mutable_output()) rename(name);
      for (onnx::NodeDeviceConfigurationProto& use : *node.mutable_device_configurations()) {
        for (auto& spec : *use.mutable_sharding_spec()) rename(*spec.mutable_tensor_name());
      }
      if (!node.name().empty()) node.mutable_name()->append(suffix_);
      eraseIf(*node.mutable_attribute(), [&](const onnx::AttributeProto& attribute) {
        return !attribute.ref_attr_name().empty() && !values_.contains(attribute.ref_attr_name());
      });
      for (onnx::AttributeProto& attribute : *node.mutable_attribute()) bind(attribute);
    }
  }

 private:
  bool afford(size_t bytes) { return (bytesLeft_ -= static_cast<int64_t>(bytes)) >= 0; }

  void rename(std::string& name) {
    if (name.empty()) return;
    const auto passed = passed_.find(name);
    if (passed == passed_.end()) {
      name += suffix_;
    } else if (afford(passed->second.size())) {
      name = passed->second;
    }
  }

  // A graph that the call passes has the caller's names.
  void bind(onnx::AttributeProto& attribute) {
    if (attribute.ref_attr_name().empty()) {
      if (attribute.has_g()) bind(*attribute.mutable_g());
      return;
    }
    const onnx::AttributeProto& value = *values_.at(attribute.ref_attr_name());
    if (bytesLeft_ < 0 || !afford(value.SpaceUsedLong())) return;
    const std::string name = attribute.name();
    attribute = value;
    attribute.set_name(name);
  }

  void bind(onnx::GraphProto& graph) {
    SmallVector<std::pair<std::string, StringRef>> hidden;
    const auto define = [&](std::string& name) {
      if (const auto passed = passed_.find(name); passed != passed_.end()) {
        hidden.emplace_back(name, passed->second);
        passed_.erase(passed);
      }
      rename(name);
    };
    for (onnx::ValueInfoProto& input : *graph.mutable_input()) define(*input.mutable_name());
    for (onnx::TensorProto& tensor : *graph.mutable_initializer()) define(*tensor.mutable_name());
    bind(*graph.mutable_node());
    for (onnx::ValueInfoProto& output : *graph.mutable_output()) rename(*output.mutable_name());
    for (const auto& [name, given] : hidden) passed_[name] = given;
  }

  std::string suffix_;
  int64_t& bytesLeft_;
  llvm::StringMap<StringRef> passed_;
  llvm::StringMap<const onnx::AttributeProto*> values_;
};

/// The highest N for which a name in `graph` ends in "__N", as those of an earlier inlining do.
int64_t lastCallNumberIn(const onnx::GraphProto& graph) {
  int64_t last = 0;
  const auto note = [&](StringRef name) {
    uint32_t number = 0;
    if (llvm::to_integer(name.rsplit(kCallMark).second, number, 10)) {
      last = std::max<int64_t>(last, number);
    }
  };
  for (const onnx::ValueInfoProto& input : graph.input()) note(input.name());
  for (const onnx::TensorProto& tensor : graph.initializer()) note(tensor.name());
  for (const onnx::NodeProto& node : graph.node()) {
    llvm::for_each(node.output(), note);
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g()) last = std::max(last, lastCallNumberIn(attribute.g()));
    }
  }
  return last;
}

class Inliner {
 public:
  Inliner(onnx::ModelProto& model, int opset)
      : graph_(*model.mutable_graph()), opset_(opset), calls_(lastCallNumberIn(graph_)) {
    for (const onnx::FunctionProto& function : model.functions()) {
      callees_[onnx::GetFunctionImplId(function)] = {
          &function, static_cast<int64_t>(function.SpaceUsedLong()),
          standardOpsetIn(function.opset_import()).value_or(opset)};
    }
  }

  absl::Status run() {
    if (const double nodes = countNodes(graph_.node(), 0); nodes > limits::kMostOps) {
      return invalidInput("it has ", llvm::formatv("{0:F0}", nodes).str(), " nodes, counting each ",
                          "call's own, and the limit is ", limits::kMostOps,
                          "; export a smaller model");
    }
    return inlineWithin(graph_, {.opset = opset_, .opsetAround = opset_});
  }

 private:
  struct Callee {
    const onnx::FunctionProto* function = nullptr;
    int64_t bytes = 0;
    int64_t opset = 0;
    std::optional<double> nodes;
  };
  struct Site {
    const onnx::FunctionProto* function = nullptr;
    int64_t opset;
    /// What the importer takes for a node that names none.
    int64_t opsetAround;
    int64_t depth = 0;
  };

  Callee* calleeOf(const onnx::NodeProto& node) {
    if (callees_.empty()) return nullptr;
    const auto found = callees_.find(onnx::GetCalleeId(node));
    return found == callees_.end() ? nullptr : &found->second;
  }

  /// Cycles and chains that are too deep are left for `append` to report.
  double countNodes(const Nodes& nodes, int64_t depth) {
    double count = nodes.size();
    for (const onnx::NodeProto& node : nodes) {
      if (depth > limits::kDeepestNesting) break;
      for (const onnx::AttributeProto& attribute : node.attribute()) {
        count += countNodes(attribute.g().node(), depth + 1);
      }
      Callee* callee = calleeOf(node);
      if (callee && !callee->nodes) {
        callee->nodes = 0;
        callee->nodes = countNodes(callee->function->node(), depth + 1);
      }
      if (callee) count += callee->nodes.value_or(0);
    }
    return count;
  }

  absl::Status inlineWithin(onnx::GraphProto& graph, Site site) {
    Nodes written;
    written.Swap(graph.mutable_node());
    return append(written, site, *graph.mutable_node());
  }

  absl::Status append(Nodes& written, Site site, Nodes& inlined) {
    for (onnx::NodeProto& node : written) {
      if (site.depth > limits::kDeepestNesting) {
        return invalidInput(Origin(node).describe(), " lies ", site.depth, " subgraphs and calls ",
                            "deep, and the limit is ", limits::kDeepestNesting,
                            "; flatten the model, and let no function call itself");
      }
      if (const Callee* callee = calleeOf(node)) {
        MW_RETURN_IF_ERROR(appendCall(node, *callee, site, inlined));
      } else {
        MW_RETURN_IF_ERROR(keep(*inlined.Add() = std::move(node), site));
      }
    }
    return absl::OkStatus();
  }

  absl::Status appendCall(const onnx::NodeProto& call, const Callee& callee, Site site,
                          Nodes& inlined) {
    const onnx::FunctionProto& function = *callee.function;
    MW_RETURN_IF_ERROR(
        withPrefix(checkOpset(callee.opset), "in its local function '" + function.name() + "', "));
    Nodes body = function.node();
    bytesLeft_ -= callee.bytes;
    CallBinder(function, call, kCallMark.str() + std::to_string(++calls_), bytesLeft_).bind(body);
    if (bytesLeft_ < 0) {
      return invalidInput("at a call of '", function.name(), "', its inlined functions pass the ",
                          "limit of ", formatBytes(limits::kMostInlinedBytes),
                          "; pass large tensors to functions as inputs");
    }
    return append(body, {&function, callee.opset, site.opsetAround, site.depth + 1}, inlined);
  }

  absl::Status keep(onnx::NodeProto& node, Site site) {
    // Its attributes name values, which have just been renamed.
    if (site.function && isGradient(node)) {
      return invalidInput("its local function '", site.function->name(),
                          "' holds a Gradient node, ",
                          "which is not supported; move that node into the main graph");
    }
    auto& properties = *node.mutable_metadata_props();
    eraseIf(properties, [](const auto& entry) { return entry.key() == kOpsetKey; });
    if (site.opset != site.opsetAround) {
      onnx::StringStringEntryProto& entry = *properties.Add();
      entry.set_key(kOpsetKey.str());
      entry.set_value(std::to_string(site.opset));
    }
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (!attribute.has_g()) continue;
      MW_RETURN_IF_ERROR(inlineWithin(*attribute.mutable_g(),
                                      {site.function, site.opset, site.opset, site.depth + 1}));
    }
    return absl::OkStatus();
  }

  onnx::GraphProto& graph_;
  int opset_;
  int64_t calls_;
  std::map<std::string, Callee> callees_;
  int64_t bytesLeft_ = limits::kMostInlinedBytes;
};

}  // namespace

Nodes bodyForCall(const onnx::FunctionProto& function, const onnx::NodeProto& call,
                  const std::string& suffix) {
  Nodes body = function.node();
  int64_t unbounded = std::numeric_limits<int64_t>::max();
  CallBinder(function, call, suffix, unbounded).bind(body);
  return body;
}

absl::Status inlineLocalFunctions(onnx::ModelProto& model, int opset) {
  MW_RETURN_IF_ERROR(Inliner(model, opset).run());
  model.clear_functions();
  return absl::OkStatus();
}

int opsetOf(const onnx::NodeProto& node, int around) {
  int own = 0;
  return llvm::to_integer(property(node, kOpsetKey), own, 10) ? own : around;
}

}  // namespace meshwright::onnx_import
