// Without a record of the calls there are only names and values to go by. PyTorch's older exporter
// leaves an Identity for what it merges, and calls what it folds "onnx::MatMul_7".
#include "frontend/onnx/recovery/editor.h"
#include "frontend/onnx/recovery/transposes.h"
#include "frontend/onnx/state.h"
#include "frontend/onnx/torch_call.h"
#include "llvm/ADT/StringSet.h"
#include "runtime/support/status_macros.h"

namespace meshwright::onnx_import {
namespace {

bool isMadeUp(StringRef name) { return name.starts_with("onnx::") || isTemporaryName(name); }

std::string moduleOf(const onnx::NodeProto& node) {
  const Origin origin(node);
  return origin.scopes.empty() ? "" : origin.scopes.back();
}

class NameRecovery {
 public:
  explicit NameRecovery(Editor& editor) : editor_(editor) {}

  absl::Status run() {
    auto& nodes = *editor_.graph().mutable_node();
    const bool isTorch = editor_.model().producer_name() == "pytorch";
    for (onnx::NodeProto& node : nodes) {
      if (isTorch) MW_RETURN_IF_ERROR(unmerge(node));
      if (isTorch) turnOnAttentionDropout(node);
      survey(node);
    }
    for (onnx::NodeProto& node : nodes) {
      if (node.op_type() == "MatMul" && node.input_size() == 2)
        MW_RETURN_IF_ERROR(untranspose(node));
    }
    for (const onnx::NodeProto& node : nodes) findFolded(node, isTorch);
    if (!unnamed_.empty()) {
      editor_.found.doubts.push_back(
          "The file lacks the names of " + someOf(unnamed_, "'") +
          ", which are taken for transposed weights and saved as they are");
    }
    if (!twins_.empty()) {
      editor_.found.doubts.push_back(someOf(twins_, "'") + " equal earlier weights, and train " +
                                     "apart from them unless the plan has a `tie`");
    }
    return absl::OkStatus();
  }

 private:
  /// A tied weight leaves no Identity: the exporter sees it under one name only.
  absl::Status unmerge(const onnx::NodeProto& node) {
    if (node.op_type() != "Identity" || node.input_size() != 1 || node.output_size() != 1 ||
        !node.name().starts_with("Identity_") || node.output(0).starts_with('/')) {
      return absl::OkStatus();
    }
    const onnx::TensorProto* kept = editor_.stored(node.input(0));
    if (!kept || !holdsFloats(*kept)) return absl::OkStatus();
    MW_ASSIGN_OR_RETURN(const HostTensor contents, editor_.read(*kept));
    editor_.store(node.output(0), kept->data_type(), contents, Role::Parameter);
    editor_.found.repairs.push_back("'" + node.output(0) + "' was merged");
    copies_.insert(node.output(0));
    return absl::OkStatus();
  }

  /// Only attention's Dropout lacks a mode, and PyTorch applies that in any.
  void turnOnAttentionDropout(onnx::NodeProto& node) {
    if (node.op_type() != "Dropout" || node.input_size() != 2) return;
    onnx::TensorProto mode;
    mode.set_data_type(onnx::TensorProto::BOOL);
    mode.add_int32_data(1);
    editor_.rewire(node, 2, editor_.storeConstant(mode));
    editor_.found.repairs.push_back("attention's dropout was turned off");
  }

  void survey(const onnx::NodeProto& node) {
    const std::string module = moduleOf(node);
    if (node.op_type() != "Add") ++nodesIn_[module];
    for (const std::string& name : node.input()) {
      if (!editor_.stored(name) || isMadeUp(name)) continue;
      if (node.op_type() == "Gather" && name == node.input(0)) tables_.insert(editor_.stored(name));
      if (node.op_type() == "Add" && name.ends_with("bias")) {
        for (const std::string& term : node.input()) biases_[term] = name;
      }
      StringRef outer = StringRef(name).rsplit('.').first;
      if (!module.empty() && outer.consume_back(module)) prefixes_[module] = outer;
    }
  }

  /// A node's name leaves out the containers around its module that were never called.
  std::string pathOf(const std::string& module) const {
    std::pair<size_t, StringRef> best;
    for (const auto& [other, prefix] : prefixes_) {
      const size_t common = std::ranges::mismatch(module, other).in1 - module.begin();
      if (common > best.first && StringRef(module).take_front(common).contains('.')) {
        best = {common, prefix};
      }
    }
    return best.second.str() + module;
  }

  /// That of the linear layer that `product` is. Empty if it seems to be something else.
  std::string weightName(const onnx::NodeProto& product) const {
    if (StringRef bias = biases_.lookup(product.output(0)); bias.consume_back("bias")) {
      return bias.str() + "weight";
    }
    const std::string module = moduleOf(product);
    return module.empty() || nodesIn_.lookup(module) != 1 ? "" : pathOf(module) + ".weight";
  }

  absl::StatusOr<bool> holdsTransposeOf(const HostTensor& matrix, StringRef name) {
    const onnx::TensorProto* other = editor_.stored(name);
    if (!other) return false;
    MW_ASSIGN_OR_RETURN(const HostTensor contents, editor_.read(*other));
    return isTransposeOf(matrix, contents);
  }

  void readTransposed(onnx::NodeProto& product, const std::string& name, const std::string& fate) {
    editor_.rewire(product, 1, name);
    editor_.interpose(product, 1, "Transpose");
    editor_.found.repairs.push_back("'" + name + "' " + fate);
  }

  absl::Status untranspose(onnx::NodeProto& product) {
    const onnx::TensorProto* tensor = editor_.stored(product.input(1));
    if (!tensor || tensor->dims_size() != 2 || !holdsFloats(*tensor) || product.output().empty()) {
      return absl::OkStatus();
    }
    const std::string& own = tensor->name();
    if (editor_.lacksValues() && !isMadeUp(own)) return absl::OkStatus();
    MW_ASSIGN_OR_RETURN(const HostTensor matrix, editor_.read(*tensor));
    for (const onnx::TensorProto* table : tables_) {
      MW_ASSIGN_OR_RETURN(const bool isTied, holdsTransposeOf(matrix, table->name()));
      if (!isTied) continue;
      if (isMadeUp(own)) {
        readTransposed(product, table->name(), "was untied");
      } else {
        editor_.found.doubts.push_back("'" + own + "' is the transpose of '" + table->name() +
                                       "', but has a name of its own, so the two are not tied");
      }
      return absl::OkStatus();
    }
    if (!isMadeUp(own)) return absl::OkStatus();
    const std::string name = weightName(product);
    // The second call of the module "a" has the scope "a_1".
    const std::string first = operatorOfName(StringRef(name).rsplit('.').first).str() + ".weight";
    for (const std::string& earlier : {name, first}) {
      MW_ASSIGN_OR_RETURN(const bool isSame, holdsTransposeOf(matrix, earlier));
      if (!isSame || (earlier != name && biases_.contains(product.output(0)))) continue;
      readTransposed(product, earlier, "was untied");
      return absl::OkStatus();
    }
    if (name.empty() || editor_.stored(name)) {
      unnamed_.push_back(own);
      return absl::OkStatus();
    }
    MW_ASSIGN_OR_RETURN(const HostTensor original, transposedMatrix(matrix));
    editor_.store(name, tensor->data_type(), original, Role::Parameter);
    if (copies_.contains(own)) twins_.push_back(name);
    readTransposed(product, name, "was folded and renamed");
    return absl::OkStatus();
  }

  void findFolded(const onnx::NodeProto& node, bool isTorch) {
    if (!node.output().empty() && copies_.contains(node.output(0))) return;
    for (const std::string& name : node.input()) {
      const onnx::TensorProto* tensor = editor_.stored(name);
      if (!tensor || !holdsFloats(*tensor) || llvm::is_contained(unnamed_, name)) continue;
      if (!name.starts_with("onnx::") && !(isTorch && isMadeUp(name) && tensor->dims_size() > 1)) {
        continue;
      }
      const StringRef source = node.op_type() == "Conv" ? "a batch norm and a convolution's weights"
                                                        : "parameters or buffers";
      editor_.found.losses.push_back(
          {name, {name}, "it folded " + source.str() + " into '" + name + "'"});
    }
  }

  Editor& editor_;
  /// What embeddings read.
  SetVector<const onnx::TensorProto*> tables_;
  /// By the value to which each is added.
  llvm::StringMap<StringRef> biases_;
  /// By module, apart from a bias's Add.
  llvm::StringMap<int> nodesIn_;
  /// By module: what its parameters' names have before its path.
  std::map<std::string, StringRef> prefixes_;
  llvm::StringSet<> copies_;
  std::vector<std::string> unnamed_;
  std::vector<std::string> twins_;
};

}  // namespace

absl::Status recoverFromNames(Editor& editor) {
  NameRecovery recovery(editor);
  return recovery.run();
}

}  // namespace meshwright::onnx_import
