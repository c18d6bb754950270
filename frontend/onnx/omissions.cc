#include "frontend/onnx/omissions.h"

#include "dialects/nn/ops.h"
#include "frontend/onnx/dependencies.h"
#include "frontend/onnx/import.h"
#include "frontend/onnx/recovery/recovery.h"
#include "frontend/onnx/state.h"
#include "frontend/onnx/torch_call.h"

namespace meshwright::onnx_import {
namespace {

constexpr size_t kMostPlacesShown = 5;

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

InFlightDiagnostic warn(const ModelFile& file, MLIRContext* context) {
  return emitWarning(UnknownLoc::get(context), file.path + ": ");
}

/// Parameters whose names do not say that they are.
std::vector<std::string> possibleBuffers(const ModelFile& file) {
  std::vector<std::string> names;
  for (auto [tensor, role] : llvm::zip(file.model->graph().initializer(), initializerRoles(file))) {
    const StringRef name = tensor.name();
    if (role == Role::Parameter && !name.contains("weight") && !name.contains("bias") &&
        !name.starts_with("onnx::")) {
      names.push_back(name.str());
    }
  }
  return names;
}

void warnOfOlderExporter(const ModelFile& file, MLIRContext* context) {
  InFlightDiagnostic warning = warn(file, context);
  warning << "it has none of PyTorch's metadata, as after an export with dynamo=False. That loses "
          << "detach() and padding_idx, and by default turns dropout and batch norm to evaluation, "
          << "so this model may not train as the original does. ";
  if (const auto names = possibleBuffers(file); !names.empty()) {
    warning << "Buffers look like parameters, so freeze any among " << someOf(names, "'") << ". ";
  }
  warning << "Export it with " << kExportLine;
}

void describeRecovery(const Recovery& recovery, const ModelFile& file, MLIRContext* context) {
  InFlightDiagnostic warning = warn(file, context);
  warning << "an optimizer has rewritten this export. ";
  if (!recovery.repairs.empty()) {
    warning << "The import has undone that " << someOf(recovery.repairs, "") << ". ";
  }
  for (const std::string& doubt : recovery.doubts) warning << doubt << ". ";
  if (recovery.losses.empty()) {
    warning << "To rule out changes that the file does not show";
  } else {
    warning << "But " << recovery.losses[0].cause << ", which cannot be undone. To train the model";
  }
  warning << ", export it with " << kExportLine;
}

/// The dropout layers that do nothing in this file.
std::vector<std::string> idleDropouts(const onnx::GraphProto& graph) {
  std::vector<std::string> paths;
  for (const onnx::NodeProto& node : graph.node()) {
    if (node.op_type() != "Identity") continue;
    const Origin origin(node);
    if (!origin.classes.empty() && origin.classes.back().starts_with("torch.nn.modules.dropout.") &&
        !llvm::is_contained(paths, origin.scopes.back())) {
      paths.push_back(origin.scopes.back());
    }
  }
  return paths;
}

/// Whether `value` is only rearranged and compared, so that a wider type gives the same results.
bool isOnlyCompared(const onnx::GraphProto& graph, StringRef value, bool mayBeUnsqueezed) {
  const auto isIt = [&](const onnx::ValueInfoProto& output) { return output.name() == value; };
  const auto compares = [&](const onnx::NodeProto& node) {
    if (!llvm::is_contained(namesRead(node), value) || node.op_type() == "Equal") return true;
    return mayBeUnsqueezed && node.op_type() == "Unsqueeze" && node.output_size() == 1 &&
           isOnlyCompared(graph, node.output(0), /*mayBeUnsqueezed=*/false);
  };
  return llvm::none_of(graph.output(), isIt) && llvm::all_of(graph.node(), compares);
}

/// torch.eye is exported as a comparison of two ranges, of the narrowest unsigned type that fits.
void widenComparedRanges(onnx::GraphProto& graph) {
  using Proto = onnx::TensorProto;
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (node.op_type() != "Cast" || node.output_size() != 1) continue;
    for (onnx::AttributeProto& to : *node.mutable_attribute()) {
      if (to.name() == "to" && (to.i() == Proto::UINT8 || to.i() == Proto::UINT16) &&
          TorchCall(node).op == "arange" &&
          isOnlyCompared(graph, node.output(0), /*mayBeUnsqueezed=*/true)) {
        to.set_i(Proto::INT32);
      }
    }
  }
}

void listLosses(const Recovery& recovery, const onnx::GraphProto& graph, ModuleOp module) {
  mlir::Builder builder(module);
  SmallVector<Attribute> entries;
  for (const Loss& loss : recovery.losses) {
    NamedAttrList fields;
    fields.set("cause", builder.getStringAttr(loss.cause));
    if (!loss.parameter.empty()) fields.set("parameter", builder.getStringAttr(loss.parameter));
    fields.set("stand_ins",
               builder.getStrArrayAttr(SmallVector<StringRef>(ArrayRef(loss.standIns))));
    entries.push_back(builder.getDictionaryAttr(fields));
  }
  if (const auto idle = idleDropouts(graph); !idle.empty()) {
    const std::string note = "the dropout of " + someOf(idle, "'") + " is off in this export; if " +
                             "its rate is not 0 and training should use it, export model.train()";
    entries.push_back(
        builder.getDictionaryAttr(builder.getNamedAttr("note", builder.getStringAttr(note))));
  }
  if (!entries.empty()) module->setAttr(kLostAttr, builder.getArrayAttr(entries));
}

}  // namespace

LogicalResult makeUpForOmissions(ModelFile& file, ModuleOp module) {
  MLIRContext* context = module.getContext();
  const onnx::GraphProto& graph = file.model->graph();
  const bool bearsMarks = isOptimized(*file.model);
  const absl::StatusOr<Recovery> recovery = recoverOriginal(file);
  if (!recovery.ok())
    return emitError(module.getLoc(), file.path + ": ") << recovery.status().message();
  widenComparedRanges(*file.model->mutable_graph());
  listLosses(*recovery, graph, module);
  if (file.model->producer_name() == "pytorch" && !recordsCalls(*file.model)) {
    warnOfOlderExporter(file, context);
  }
  // A file with no mark of the optimizer is expected to lack the parameters that are unused.
  const bool hasDoubts = !recovery->doubts.empty() && !recordsCalls(*file.model);
  if (bearsMarks || hasDoubts || !recovery->repairs.empty() || !recovery->losses.empty()) {
    describeRecovery(*recovery, file, context);
  }
  if (const auto places = placesOfCustomFunctions(graph); !places.empty()) {
    warn(file, context)
        << "the model seems to use a torch.autograd.Function, at " << llvm::join(places, ", ")
        << ". The file lacks its backward, so it gets the gradient of its forward; if they "
        << "differ, write it with detach(), as in x + (x.round() - x).detach()";
  }
  return success();
}

LogicalResult checkUpdatedState(const ModelFile& file, Block& body) {
  const onnx::GraphProto& graph = file.model->graph();
  const Location nowhere = UnknownLoc::get(body.getParentOp()->getContext());
  SmallVector<StringRef> updated = updatedState(graph);
  for (auto output : body.getOps<nn::OutputOp>()) {
    if (StringRef name = output.getLabel(); name.consume_front(kUpdatePrefix))
      llvm::erase(updated, name);
  }
  for (auto assign : body.getOps<nn::AssignOp>()) {
    StringRef name = assign.getState().getDefiningOp<nn::Source>().getLabel();
    llvm::erase(updated, name);
    // Nothing reads a batch norm's count, and the file lacks it.
    if (name.consume_back("running_mean")) llvm::erase(updated, name.str() + "num_batches_tracked");
  }
  const auto folded = foldedValues(graph);
  for (StringRef name : updated) {
    const auto holdsIt = [&](const auto& value) {
      return isStored(graph, value.first()) && llvm::is_contained(value.second, name);
    };
    if (!isStored(graph, name) && llvm::none_of(folded, holdsIt)) continue;
    return emitError(nowhere)
           << file.path << ": the model's forward updates '" << name
           << "' in place and its outputs depend on it, but the export drops "
           << "the update; remove it from forward, or call model.eval() before exporting if "
           << "that turns it off. meshwright.from_torch keeps the updates of buffers";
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
