#include "frontend/onnx/recovery/recovery.h"

#include "frontend/onnx/dependencies.h"
#include "frontend/onnx/recovery/editor.h"
#include "frontend/onnx/state.h"
#include "runtime/support/status_macros.h"

namespace meshwright::onnx_import {
namespace {

/// The original's parameters that reach an output, each with the initializers that hold it.
using Holders = std::map<std::string, std::vector<std::string>>;

Holders parametersInUse(const onnx::GraphProto& graph) {
  const llvm::StringSet<> used = namesInUse(graph);
  const auto folded = foldedValues(graph);
  llvm::StringSet<> parameters;
  parameters.insert_range(parameterNames(graph));
  Holders holders;
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    if (!holdsFloats(tensor) || !used.contains(tensor.name())) continue;
    SmallVector<std::string> sources = folded.lookup(tensor.name());
    sources.push_back(tensor.name());
    for (const std::string& name : sources) {
      if (parameters.contains(name)) holders[name].push_back(tensor.name());
    }
  }
  return holders;
}

/// Whatever recovery has made of them, parameters that were in use are still read, or are lost.
void accountFor(const Holders& before, const onnx::GraphProto& graph, Recovery& recovery) {
  const llvm::StringSet<> used = namesInUse(graph);
  llvm::StringSet<> lost;
  for (const Loss& loss : recovery.losses) lost.insert(loss.parameter);
  for (const auto& [name, holders] : before) {
    if (used.contains(name) || lost.contains(name)) continue;
    recovery.losses.push_back({name, holders, "it left no record of what reads '" + name + "'"});
  }
}

}  // namespace

absl::StatusOr<Recovery> recoverOriginal(ModelFile& file) {
  const Holders parameters = parametersInUse(file.model->graph());
  Editor editor(file);
  if (!recordsCalls(*file.model)) {
    MW_RETURN_IF_ERROR(recoverFromNames(editor));
  } else if (mayBeOptimized(*file.model)) {
    MW_RETURN_IF_ERROR(recoverFromCalls(editor));
    restoreDroppedCalls(editor);
  }
  Recovery recovery = std::move(editor).finish();
  accountFor(parameters, file.model->graph(), recovery);
  return recovery;
}

}  // namespace meshwright::onnx_import
