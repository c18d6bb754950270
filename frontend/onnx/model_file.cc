#include "frontend/onnx/model_file.h"

#include "dialects/limits.h"
#include "frontend/onnx/absent.h"
#include "frontend/onnx/dependencies.h"
#include "frontend/onnx/local_functions.h"
#include "frontend/onnx/metadata.h"
#include "frontend/onnx/schema.h"
#include "frontend/onnx/wire.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/StringSet.h"
#include "runtime/io/file.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright::onnx_import {
namespace {

constexpr std::string_view kExportAgain = "export it again with torch.onnx.export";

absl::Status notAModel(std::string_view bytes) {
  if (bytes.empty()) return invalidInput("the file is empty; ", kExportAgain);
  if (bytes.starts_with("version https://git-lfs")) {
    return invalidInput("this is a Git LFS pointer, not a model; fetch it with `git lfs pull`");
  }
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("\x80\x02")) {
    return invalidInput("this is an archive, such as a PyTorch .pt file, and not an ONNX model; ",
                        "write one with torch.onnx.export");
  }
  return invalidInput("its ", bytes.size(), " bytes are not an ONNX model, or the file is ",
                      "truncated; copy it again, or ", kExportAgain);
}

absl::StatusOr<int> standardOpset(const onnx::ModelProto& model) {
  const std::optional<int64_t> opset = standardOpsetIn(model.opset_import());
  if (!opset) {
    return invalidInput("the model names no opset, so the file may be truncated; copy it again, ",
                        "or ", kExportAgain);
  }
  MW_RETURN_IF_ERROR(checkOpset(*opset));
  return static_cast<int>(*opset);
}

absl::Status checkDefinedOnce(const onnx::GraphProto& graph) {
  llvm::StringSet<> defined;
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    if (defined.insert(tensor.name()).second) continue;
    return invalidInput("two initializers are named '", tensor.name(), "'; rename one");
  }
  for (const onnx::ValueInfoProto& input : graph.input()) defined.insert(input.name());
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string& name : node.output()) {
      if (name.empty() || defined.insert(name).second) continue;
      return invalidInput("node '", node.name(), "' (", node.op_type(), ") defines '", name,
                          "', which is defined already; rename one of them");
    }
  }
  return absl::OkStatus();
}

void dropUnneededNodes(onnx::GraphProto& graph) {
  std::vector<llvm::StringRef> outputs;
  for (const onnx::ValueInfoProto& output : graph.output()) outputs.emplace_back(output.name());
  const Ancestry ancestry = Producers(&graph).ancestryOf(outputs);
  const llvm::DenseSet<const onnx::NodeProto*> needed(ancestry.nodes.begin(), ancestry.nodes.end());
  eraseIf(*graph.mutable_node(), [&](const auto& node) { return !needed.contains(&node); });
}

absl::StatusOr<ModelFile> parseModel(const std::string& path,
                                     const std::shared_ptr<const MappedFile>& file) {
  const std::string_view bytes = asText(file->bytes());
  auto model = std::make_shared<onnx::ModelProto>();
  RawData raw;
  const Parsed outcome = parseAroundWeights(bytes, *model, raw);
  if (outcome == Parsed::TooLarge) {
    return invalidInput("of its ", bytes.size(),
                        " bytes, those that are no initializer's raw data ", "pass the limit of ",
                        formatBytes(limits::kMostOnnxGraphBytes + 1),
                        "; save its tensors as external data");
  }
  if (outcome == Parsed::Broken || !model->has_graph()) return notAModel(bytes);
  MW_ASSIGN_OR_RETURN(const int opset, standardOpset(*model));
  if (model->graph().output().empty()) {
    return invalidInput("the model has no outputs; return its loss or prediction when exporting");
  }
  if (!model->graph().sparse_initializer().empty()) {
    return invalidInput("the initializer '", model->graph().sparse_initializer(0).values().name(),
                        "' is sparse, which is not supported; store it as a dense tensor");
  }
  MW_RETURN_IF_ERROR(inlineLocalFunctions(*model, opset));
  MW_RETURN_IF_ERROR(checkDefinedOnce(model->graph()));
  dropUnneededNodes(*model->mutable_graph());
  ModelFile parsed{path, std::move(model), opset};
  for (const auto& [name, data] : raw)
    parsed.contents[name] = {.data = asBytes(data), .owner = file};
  MW_RETURN_IF_ERROR(declareStateAmongInputs(parsed));
  return parsed;
}

}  // namespace

absl::StatusOr<ModelFile> readModelFile(const std::string& path) {
  MW_ASSIGN_OR_RETURN(const auto file, MappedFile::open(path));
  absl::StatusOr<ModelFile> parsed = parseModel(path, file);
  if (parsed.ok()) return parsed;
  return withPrefix(parsed.status(), absl::StrCat(path, ": "));
}

}  // namespace meshwright::onnx_import
