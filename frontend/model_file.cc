#include "frontend/model_file.h"

#include <filesystem>

#include "dialects/limits.h"
#include "dialects/nn/ops.h"
#include "frontend/absent_weights.h"
#include "frontend/import/bounded_file.h"
#include "frontend/import/mlir_text.h"
#include "frontend/model_kind.h"
#include "frontend/paddle/import.h"
#include "runtime/io/file.h"
#include "runtime/io/folder_member.h"
#include "runtime/io/safetensors.h"

namespace meshwright {
namespace {

namespace fs = std::filesystem;

double bytesOfStoredParameters(ModuleOp module) {
  double bytes = 0;
  module.walk([&](nn::ParameterOp parameter) {
    if (!parameter.getInit()) bytes += static_cast<double>(bytesIn(parameter));
  });
  return bytes;
}

FailureOr<ImportedModel> readMlir(MLIRContext& context, const std::string& path, bool mayLackData) {
  const auto text = openBounded(path, limits::kMostMlirBytes,
                                "keep weights in a safetensors file, which nn.weights names");
  if (failed(check(context, text.status()))) return failure();
  ImportedModel model{parseMlirText(context, std::string(asText((*text)->bytes())), path)};
  if (!model.module) return failure();
  const Attribute attribute = (*model.module)->getAttr(nn::kWeightsAttr);
  if (!attribute) return model;
  auto name = dyn_cast<StringAttr>(attribute);
  if (!name) return model.module->emitError("nn.weights must be the name of a safetensors file");
  const fs::path file = fs::path(path).parent_path() / name.str();
  std::error_code error;
  const bool isMissing = !fs::exists(file, error) && !error;
  if (isMissing &&
      (mayLackData || goesOnWithout(&context, file, bytesOfStoredParameters(*model.module)))) {
    return model;
  }
  const absl::StatusOr<std::string> member = folderMember(path, name.str());
  absl::StatusOr<TensorSet> weights = member.ok() ? readSafetensors(*member) : member.status();
  if (!weights.ok()) {
    return emitError(model.module->getLoc())
           << weights.status().message() << "; keep the file that nn.weights names beside the model"
           << (isMissing ? ", " + kWithoutWeightsRemedy.str() : "");
  }
  model.weights = std::move(*weights);
  return model;
}

FailureOr<ImportedModel> importModel(MLIRContext& context, const ModelSource& source,
                                     const PlanFile& plan) {
  const plan::Plan::Loss& loss = plan.message().loss();
  const std::string& label = (loss.has_mse() ? loss.mse() : loss.cross_entropy()).label();
  InputShapes shapes;
  for (const plan::Plan::Input& input : plan.message().input()) {
    if (input.name() != label)
      shapes[input.name()].assign(input.shape().begin(), input.shape().end());
  }
  PlannedMesh planned{plan.message().mesh(), plan.message().pipeline().axis()};
  for (const plan::Plan::Shard& rule : plan.message().shard()) planned.specs.push_back(rule.spec());
  FailureOr<ImportedModel> model =
      source.format == ModelSource::Format::Paddle
          ? importPaddle(context, source.path, shapes)
          : importOnnx(context, source.path, shapes, planned, plan.message().without_weights());
  if (failed(model) && !shapes.empty()) {
    emitRemark(plan.locate("input", 0), "the plan gives the inputs' shapes here");
  }
  return model;
}

}  // namespace

LogicalResult check(MLIRContext& context, const absl::Status& status) {
  return status.ok() ? success() : emitError(UnknownLoc::get(&context), status.message());
}

FailureOr<ImportedModel> readModel(MLIRContext& context, const std::string& path,
                                   const PlanFile& plan) {
  const absl::StatusOr<ModelSource> source = identifyModel(path);
  if (failed(check(context, source.status()))) return failure();
  const bool isWithoutWeights = plan.message().without_weights();
  FailureOr<ImportedModel> model = source->format == ModelSource::Format::Mlir
                                       ? readMlir(context, path, isWithoutWeights)
                                       : importModel(context, *source, plan);
  if (succeeded(model) && isWithoutWeights) {
    model->module->walk([&](nn::ParameterOp each) { model->weights.erase(each.getLabel().str()); });
  }
  return model;
}

LogicalResult writeModel(ImportedModel& model, const std::string& path) {
  MLIRContext& context = *model.module->getContext();
  if (failed(check(context, checkWritable(path)))) return failure();
  (*model.module)->removeAttr(nn::kWeightsAttr);
  if (!model.weights.empty() && !isStream(path)) {
    fs::path weights = fs::path(path).replace_extension(".safetensors");
    // A file of that name may well be the user's data, or their trained weights.
    if (std::error_code error; fs::exists(weights, error) || weights == path) {
      weights.replace_extension(".initial.safetensors");
    }
    if (failed(check(context, writeSafetensors(weights, model.weights)))) return failure();
    (*model.module)
        ->setAttr(nn::kWeightsAttr, StringAttr::get(&context, weights.filename().string()));
  }
  std::string text;
  llvm::raw_string_ostream stream(text);
  model.module->print(stream, OpPrintingFlags().enableDebugInfo());
  return check(context, writeFileAtomically(path, text));
}

}  // namespace meshwright
