// The optimizer folds ops on weights, merges equal tensors and drops zero biases. But each node
// still names the parameters that its call took, and the initializer that it reads has their
// values.
#include <set>

#include "frontend/onnx/recovery/contents.h"
#include "frontend/onnx/recovery/editor.h"
#include "frontend/onnx/recovery/missing_parameters.h"
#include "frontend/onnx/recovery/readings.h"
#include "frontend/onnx/recovery/transposes.h"
#include "frontend/onnx/state.h"
#include "runtime/support/status_macros.h"

namespace meshwright::onnx_import {
namespace {

using Form = Reading::Form;

/// What the one module that reads `node`'s results would call a tensor like `name` of its own.
std::string nameInReadingModule(const onnx::GraphProto& graph, const onnx::NodeProto& node,
                                StringRef name) {
  std::set<std::string> modules;
  for (const onnx::NodeProto& reader : graph.node()) {
    const auto isRead = [&](StringRef value) { return llvm::is_contained(reader.input(), value); };
    if (llvm::none_of(node.output(), isRead)) continue;
    const Origin origin(reader);
    modules.insert(origin.scopes.empty() ? "" : origin.scopes.back() + ".");
  }
  return modules.size() == 1 ? *modules.begin() + name.substr(name.rfind('.') + 1).str() : "";
}

class StateRecovery {
 public:
  explicit StateRecovery(Editor& editor)
      : editor_(editor),
        calls_(editor.graph()),
        state_(stateByPlaceholder(editor.graph())),
        folded_(foldedValues(editor.graph())) {
    for (const auto& entry : state_) roles_[entry.second.name] = entry.second.role;
  }

  absl::Status run() {
    for (const Calls::Group& group : calls_.groups()) {
      for (onnx::NodeProto* node : group.nodes) MW_RETURN_IF_ERROR(recover(*node, group));
    }
    findMissingParameters(editor_, calls_, hasMerged_);
    return absl::OkStatus();
  }

 private:
  Role roleOf(StringRef name) const {
    return roles_.contains(name) ? roles_.at(name) : Role::Constant;
  }
  bool isParameter(StringRef name) const { return roleOf(name) == Role::Parameter; }

  SmallVector<std::string> parametersIn(StringRef folded) const {
    return llvm::filter_to_vector(folded_.lookup(folded),
                                  [&](StringRef name) { return isParameter(name); });
  }

  void lose(StringRef parameter, std::vector<std::string> standIns, const Twine& cause) {
    editor_.found.losses.push_back({parameter.str(), std::move(standIns), cause.str()});
  }

  absl::Status recover(onnx::NodeProto& node, const Calls::Group& group) {
    const StringRef rules = property(node, "pkg.onnxscript.rewriter.rule_name");
    if (rules.contains("FuseBatchNorm")) return loseBatchNorm(node, group.call);
    for (const int slot : llvm::seq(node.input_size())) {
      const onnx::TensorProto* tensor = editor_.stored(node.input(slot));
      if (tensor && holdsFloats(*tensor)) MW_RETURN_IF_ERROR(identify(node, slot, group, *tensor));
    }
    return rules.contains("RemoveOptionalBias") ? restoreBias(node, group.call) : absl::OkStatus();
  }

  absl::Status loseBatchNorm(const onnx::NodeProto& node, const TorchCall& call) {
    const std::string cause =
        "it folded the batch norm of " + Origin(node).describe() + " into the layer before";
    if (call.argument(5) == "True") lose("", {}, cause + ", as if in evaluation");
    const auto weights = llvm::drop_begin(node.input(), node.input().empty() ? 0 : 1);
    std::vector<StringRef> names(weights.begin(), weights.end());
    for (const StringRef name : call.tensors) names.push_back(state_.lookup(name).name);
    for (const StringRef name : names) {
      if (isParameter(name)) lose(name, {weights.begin(), weights.end()}, cause);
    }
    return absl::OkStatus();
  }

  absl::Status restoreBias(onnx::NodeProto& node, const TorchCall& call) {
    const State bias = state_.lookup(readingOf(node, call, 2).tensor());
    const onnx::TensorProto* weight =
        node.input_size() < 2 ? nullptr : editor_.stored(node.input(1));
    if (bias.name.empty() || !weight || weight->dims_size() < 2) return absl::OkStatus();
    // Its sizes are checked by reading it, and bounded by its bytes unless it has none.
    MW_ASSIGN_OR_RETURN(const HostTensor like, editor_.read(*weight));
    if (like.data.empty()) return absl::OkStatus();
    int64_t size = weight->dims(call.op == "addmm" ? 1 : 0);
    if (node.op_type() == "ConvTranspose") {
      const auto groups =
          llvm::find_if(node.attribute(), [](auto& a) { return a.name() == "group"; });
      size = weight->dims(1);
      if (groups != node.attribute().end())
        size *= std::clamp<int64_t>(groups->i(), 1, weight->dims(0));
    }
    MW_ASSIGN_OR_RETURN(const HostTensor zeros, zeroVector(like, size));
    add(bias, *weight, zeros, "was dropped for being zero");
    editor_.rewire(node, 2, bias.name.str());
    return absl::OkStatus();
  }

  void add(State state, const onnx::TensorProto& like, const HostTensor& contents, StringRef fate) {
    if (editor_.stored(state.name)) return;
    editor_.store(state.name, like.data_type(), contents, state.role);
    editor_.found.repairs.push_back(("'" + state.name + "' " + fate).str());
  }

  /// Has `node` read `state` in place of `tensor`, which holds its elements in some `form`.
  absl::Status restore(onnx::NodeProto& node, int slot, const onnx::TensorProto& tensor,
                       State state, Form form) {
    if (!editor_.stored(state.name)) {
      MW_ASSIGN_OR_RETURN(HostTensor contents, editor_.read(tensor));
      if (form == Form::Transposed) {
        MW_ASSIGN_OR_RETURN(contents, transposedMatrix(contents));
      }
      if (form == Form::Unsqueezed) contents.shape = {elementsIn(contents.shape)};
      add(state, tensor, contents, form == Form::Same ? "was merged" : "was folded and renamed");
    }
    editor_.rewire(node, slot, state.name.str());
    if (form == Form::Transposed) editor_.interpose(node, slot, "Transpose");
    if (form == Form::Unsqueezed) giveShape(node, slot, "Reshape", tensor);
    return absl::OkStatus();
  }

  void giveShape(onnx::NodeProto& node, int slot, StringRef op, const onnx::TensorProto& like) {
    onnx::TensorProto shape;
    shape.set_data_type(onnx::TensorProto::INT64);
    shape.add_dims(like.dims_size());
    *shape.mutable_int64_data() = like.dims();
    editor_.interpose(node, slot, op).add_input(editor_.storeConstant(shape));
  }

  /// The state that a slot reads according to the module that it lies in. A fused node records only
  /// one of its calls, and a batch norm's second call takes the results of its first.
  State stateOfModule(const onnx::NodeProto& node, int slot) const {
    StringRef attribute;
    if (node.op_type() == "RMSNormalization" && slot == 1) attribute = "weight";
    if (node.op_type() == "BatchNormalization" && slot == 3) attribute = "running_mean";
    if (node.op_type() == "BatchNormalization" && slot == 4) attribute = "running_var";
    if (attribute.empty()) return {};
    const Origin origin(node);
    const auto own =
        roles_.find((origin.scopes.empty() ? "" : origin.scopes.back() + ".") + attribute.str());
    return own == roles_.end() ? State() : State{own->first(), own->second};
  }

  absl::Status identify(onnx::NodeProto& node, int slot, const Calls::Group& group,
                        const onnx::TensorProto& tensor) {
    const TorchCall& call = group.call;
    const Reading reading = readingOf(node, call, slot);
    const std::string& name = tensor.name();
    const bool isFolded = !parametersIn(name).empty();
    State wanted = state_.lookup(reading.tensor());
    if (wanted.name.empty() && !isFolded) wanted = stateOfModule(node, slot);
    if (wanted.name == name && reading.form != Form::Transposed) return absl::OkStatus();
    const bool fits = reading.form == Form::Same
                          ? !isFolded
                          : reading.form != Form::Transposed || tensor.dims_size() == 2;
    if (wanted.role != Role::Constant && fits) {
      return restore(node, slot, tensor, wanted, reading.form);
    }
    if (!isFolded && roleOf(name) == Role::Constant) {
      return absl::OkStatus();
    }
    const auto takes = [&](StringRef source) {
      return llvm::any_of(call.tensors, [&](StringRef argument) {
        return (reading.argument.empty() || argument == reading.tensor()) &&
               (argument == source || state_.lookup(argument).name == source);
      });
    };
    if (call.name.empty()) return identifyWithoutCall(node, slot, tensor);
    if (!isFolded && takes(name)) return absl::OkStatus();
    if (isFolded && takes(name) && reading.form == Form::Same) return unfold(node, slot, tensor);

    // What the call took has been merged into `tensor`, or was a view of it.
    SmallVector<StringRef> others = calls_.vanishedArguments(call);
    if (!reading.argument.empty()) {
      others.assign(reading.tensor().empty() || !wanted.name.empty() ? 0 : 1, reading.tensor());
    }
    // A fused node reads operands that its one recorded call lacks. The exporter's own are uniform.
    const auto isState = [&](StringRef argument) {
      return state_.contains(argument) && !isParameter(state_.at(argument).name);
    };
    if (others.empty() && reading.argument.empty() && llvm::none_of(call.tensors, isState)) {
      MW_ASSIGN_OR_RETURN(const bool mayBeOwn, isUniform(tensor));
      if (!mayBeOwn) return identifyWithoutCall(node, slot, tensor);
    }
    if (llvm::all_of(others, makesConstant) && llvm::none_of(folded_.lookup(name), takes)) {
      editor_.rewire(node, slot, editor_.storeConstant(tensor));
      return absl::OkStatus();
    }
    hasMerged_ = true;
    if (isFolded) return loseFolded(name);
    if (isParameter(name) && !llvm::all_of(others, isView)) {
      lose(name, {}, "it merged '" + name + "' with an operand of " + Origin(node).describe());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<bool> isUniform(const onnx::TensorProto& tensor) {
    MW_ASSIGN_OR_RETURN(const HostTensor contents, editor_.read(tensor));
    return elementsIn(withoutRepeats(contents).shape) <= 1;
  }

  /// For a node that the optimizer has made, such as a Split. The file's word for what it reads
  /// holds, unless that has been merged with an equal tensor.
  absl::Status identifyWithoutCall(onnx::NodeProto& node, int slot,
                                   const onnx::TensorProto& tensor) {
    const std::string& name = tensor.name();
    hasMerged_ = true;
    if (!parametersIn(name).empty()) return unfold(node, slot, tensor);
    const auto own = roles_.find(nameInReadingModule(editor_.graph(), node, name));
    if (own != roles_.end() && own->first() == name) return absl::OkStatus();
    // A merge keeps the earlier of two names, and a tie the later.
    const SmallVector<StringRef> order = parameterNames(editor_.graph());
    if (own != roles_.end() && isParameter(own->first()) && !editor_.stored(own->first()) &&
        llvm::find(order, name) < llvm::find(order, own->first())) {
      return restore(node, slot, tensor, {own->first(), own->second}, Form::Same);
    }
    const auto readsIt = [&](const onnx::NodeProto& other) {
      return &other != &node && llvm::is_contained(other.input(), name);
    };
    MW_ASSIGN_OR_RETURN(const bool mayBeConstant, isUniform(tensor));
    if (mayBeConstant && isParameter(name) && llvm::any_of(editor_.graph().node(), readsIt)) {
      lose(name, {},
           "it may have merged '" + name + "' with an operand of " + Origin(node).describe());
    }
    return absl::OkStatus();
  }

  absl::Status loseFolded(const std::string& name) {
    for (const std::string& parameter : parametersIn(name)) {
      lose(parameter, {name}, llvm::formatv("it folded '{0}' into '{1}'", parameter, name).str());
    }
    return absl::OkStatus();
  }

  /// For a tensor that the model itself has computed from parameters. Only a view can be undone.
  absl::Status unfold(onnx::NodeProto& node, int slot, const onnx::TensorProto& tensor) {
    const StringRef op = operatorOfName(tensor.name());
    SmallVector<std::string> steps = folded_.lookup(tensor.name());
    llvm::erase_if(steps, [&](StringRef step) {
      return isTemporaryName(step) || (op == "unsqueeze" && operatorOfName(step) == op);
    });
    if (steps.size() != 1 || !isParameter(steps[0])) return loseFolded(tensor.name());
    const State state{roles_.find(steps[0])->first(), Role::Parameter};
    if (tensor.dims_size() == 2 && (op == "t" || op == "transpose" || op == "permute")) {
      return restore(node, slot, tensor, state, Form::Transposed);
    }
    const bool repeats = op == "expand";
    if (!repeats && op != "view" && op != "unsqueeze") return loseFolded(tensor.name());
    if (!editor_.stored(state.name)) {
      MW_ASSIGN_OR_RETURN(HostTensor contents, editor_.read(tensor));
      if (repeats) contents = withoutRepeats(contents);
      const int64_t count = elementsIn(contents.shape);
      if (count == 1 || !llvm::is_contained(contents.shape, count))
        return loseFolded(tensor.name());
      if (!repeats) contents.shape = {count};
      add(state, tensor, contents, "was folded and renamed");
      editor_.found.doubts.push_back("The file lacks the shape of '" + steps[0] +
                                     "', which is taken to be " + listText(contents.shape));
    }
    editor_.rewire(node, slot, steps[0]);
    giveShape(node, slot, repeats ? "Expand" : "Reshape", tensor);
    return absl::OkStatus();
  }

  Editor& editor_;
  const Calls calls_;
  const llvm::StringMap<State> state_;
  const llvm::StringMap<SmallVector<std::string>> folded_;
  llvm::StringMap<Role> roles_;
  /// Whether something was merged whose origin is unknown.
  bool hasMerged_ = false;
};

}  // namespace

absl::Status recoverFromCalls(Editor& editor) { return StateRecovery(editor).run(); }

}  // namespace meshwright::onnx_import
