#include "frontend/onnx/omissions.h"

#include "frontend/onnx/metadata.h"

namespace meshwright::onnx_import {
namespace {

constexpr size_t kMostPlacesShown = 5;
constexpr StringLiteral kExportAgain =
    "export it with torch.onnx.export(..., dynamo=True, optimize=False)";

bool isStored(const onnx::GraphProto& graph, StringRef name) {
  return llvm::any_of(graph.initializer(),
                      [&](const onnx::TensorProto& tensor) { return tensor.name() == name; });
}

/// The first few lines of the model that seem to call or define a torch.autograd.Function.
SmallVector<std::string> placesOfCustomFunctions(const onnx::GraphProto& graph) {
  SmallVector<std::string> places;
  for (const onnx::NodeProto& node : graph.node()) {
    if (places.size() == kMostPlacesShown) break;
    std::string place = placeOfCustomFunction(node);
    if (!place.empty() && !llvm::is_contained(places, place)) places.push_back(std::move(place));
  }
  return places;
}

}  // namespace

void warnOfOmissions(const ModelFile& file, MLIRContext* context) {
  const onnx::GraphProto& graph = file.model->graph();
  const auto warn = [&] { return emitWarning(UnknownLoc::get(context), file.path + ": "); };
  if (lacksTorchMetadata(*file.model)) {
    warn() << "it has none of PyTorch's metadata, as after an export with dynamo=False. Without "
           << "that, detach(), padding_idx, label_smoothing and updates of buffers are lost, so "
           << "this model may not train as the original does; " << kExportAgain;
  }
  if (const std::string sign = signOfOptimizer(*file.model); !sign.empty()) {
    warn() << "the exporter's optimizer has run (" << sign << "). It renames, merges, unties and "
           << "drops parameters, so this model may not train as the original does; "
           << kExportAgain;
  }
  if (const auto places = placesOfCustomFunctions(graph); !places.empty()) {
    warn() << "the model seems to use a torch.autograd.Function, at " << llvm::join(places, ", ")
           << ". The file lacks its backward, so it gets the gradient of its forward; if they "
           << "differ, write it with detach(), as in x + (x.round() - x).detach()";
  }
}

LogicalResult checkUpdatedState(const ModelFile& file, MLIRContext* context) {
  const onnx::GraphProto& graph = file.model->graph();
  const Location nowhere = UnknownLoc::get(context);
  const SmallVector<StringRef> updated = updatedState(graph);
  for (StringRef name : updated) {
    if (!isStored(graph, name)) continue;
    return emitError(nowhere) << file.path << ": the model's forward updates '" << name
                              << "' in place and its outputs depend on it, but the export drops "
                              << "the update; remove it from forward, or call model.eval() before "
                              << "exporting if that turns it off";
  }
  if (!updated.empty()) {
    emitWarning(nowhere) << file.path << ": the model's forward updates '"
                         << llvm::join(updated, "', '") << "' in place, which the export drops. "
                         << "Training is the same, but checkpoints lack these tensors; return a "
                         << "value as an output to see it";
  }
  return success();
}

}  // namespace meshwright::onnx_import
