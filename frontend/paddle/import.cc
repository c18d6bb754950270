#include "frontend/paddle/import.h"

#include "frontend/paddle/files.h"
#include "frontend/paddle/graph.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

using namespace paddle_import;  // NOLINT(google-build-using-namespace)

absl::Status checkGivenShapes(const SavedModel& model, const InputShapes& shapes) {
  std::vector<std::string> names;
  for (const VariableId id : model.inputs) {
    const Variable& input = model.variables[id];
    if (input.name.empty() || llvm::is_contained(names, input.name)) {
      return invalidInput("the input name '", input.name, "' is empty or repeated; give each ",
                          "InputSpec a name of its own");
    }
    names.push_back(input.name);
    const auto given = shapes.find(input.name);
    const auto fits = [](int64_t declared, int64_t size) {
      return declared < 0 || declared == size;
    };
    if (given == shapes.end() || std::ranges::equal(input.shape, given->second, fits)) continue;
    return invalidInput("the plan gives input '", input.name, "' the shape ",
                        formatShape(given->second), ", but the model fixes it as ",
                        formatShape(input.shape), "; change the plan, or save the model with None ",
                        "for that size in its InputSpec");
  }
  for (const auto& [name, shape] : shapes) {
    if (llvm::is_contained(names, name)) continue;
    return invalidInput("the plan gives a shape to '", name, "', which is not an input; the ",
                        "model's inputs are ", formatNames(names));
  }
  return absl::OkStatus();
}

/// Paddle's dynamic sizes have no names. One that the plan leaves out is that of the other inputs
/// in the same dimension, if they agree.
absl::StatusOr<std::vector<Shape>> bindInputs(const SavedModel& model, const InputShapes& given) {
  MW_RETURN_IF_ERROR(checkGivenShapes(model, given));
  std::map<size_t, std::set<int64_t>> bound;
  for (const VariableId id : model.inputs) {
    const auto shape = given.find(model.variables[id].name);
    for (auto [dim, size] : llvm::enumerate(model.variables[id].shape)) {
      if (size < 0 && shape != given.end()) bound[dim].insert(shape->second[dim]);
    }
  }
  std::vector<Shape> shapes;
  std::string unbound;
  for (const VariableId id : model.inputs) {
    constexpr int64_t kExampleSize = 8;
    const Variable& input = model.variables[id];
    const auto own = given.find(input.name);
    Shape& shape = shapes.emplace_back(ArrayRef(own == given.end() ? input.shape : own->second));
    bool isKnown = true;
    for (auto [dim, size] : llvm::enumerate(shape)) {
      if (size >= 0 || own != given.end()) continue;
      isKnown &= bound[dim].size() == 1;
      size = bound[dim].empty() ? kExampleSize : *bound[dim].begin();
    }
    if (isKnown) continue;
    absl::StrAppend(&unbound, "\n  input { name: \"", input.name, "\" shape: ", listText(shape),
                    " }  # the model has ", formatShape(input.shape));
  }
  if (unbound.empty()) return shapes;
  return invalidInput("inputs have dynamic dimensions, but a program's shapes are static; give ",
                      "the sizes in the plan, for example:", unbound);
}

bool hasFixedStatistics(const SavedOp& op) {
  const auto setting = op.settings.find("use_global_stats");
  return setting != op.settings.end() && llvm::is_contained(setting->second.integers, 1);
}

/// Says where the files do not show how the original trained.
void warnOfDoubts(const ModelFiles& files, const std::string& path, Block& body,
                  bool reachesParameters) {
  const auto warn = [&] {
    return emitWarning(UnknownLoc::get(body.getParent()->getContext()), path + ": ");
  };
  if (const auto count = llvm::count_if(files.model.ops, hasFixedStatistics)) {
    warn() << "the statistics of " << count << " of its batch norms stay fixed in training, as "
           << "after model.eval() or with use_global_stats=True; to train with each batch's, "
           << "call model.train() before paddle.jit.save";
  }
  if (!body.getOps<nn::DropoutOp>().empty()) {
    warn() << "it trains with dropout, as after paddle.jit.load(...).train(), since the file does "
           << "not show whether model.eval() was called; to train without, save it with rates of 0";
  }
  if (!files.missingInfo.empty()) {
    warn() << "'" << files.missingInfo << "' is not there, and only it says which parameters are "
           << "frozen; all will be trained, unless you copy it or `freeze` them in the plan";
  }
  std::vector<std::string> computed;
  for (const auto& [name, tensor] : files.model.stored) {
    if (tensor.role == StoredTensor::Role::Trained && name.starts_with("eager_tmp_")) {
      computed.push_back(name);
    }
  }
  if (!computed.empty()) {
    warn() << "it holds " << formatNames(computed) << " in place of parameters, as after "
           << "weight_norm or spectral_norm. The file lacks the normalization, so training "
           << "changes that weight directly and differs from Paddle's; compute the weight from "
           << "its parameters in forward instead";
  }
  const auto isTrained = [](nn::ParameterOp parameter) { return !parameter.getFrozen(); };
  if (!reachesParameters && llvm::any_of(body.getOps<nn::ParameterOp>(), isTrained)) {
    warn() << "no gradient reaches any parameter, so training would change nothing; call "
           << "paddle.jit.save outside of paddle.no_grad()";
  }
}

}  // namespace

FailureOr<ImportedModel> importPaddle(MLIRContext& context, const std::string& programFile,
                                      const InputShapes& shapes) {
  const Location nowhere = UnknownLoc::get(&context);
  absl::StatusOr<ModelFiles> files = readModelFiles(programFile);
  if (!files.ok()) return emitError(nowhere, files.status().message());
  const absl::StatusOr<std::vector<Shape>> inputs = bindInputs(files->model, shapes);
  if (!inputs.ok()) return emitError(nowhere) << programFile << ": " << inputs.status().message();

  ImportedModel imported{ModuleOp::create(nowhere), std::move(files->weights)};
  (*imported.module)->setAttr(kInfersByDefaultAttr, UnitAttr::get(&context));
  Block& body = beginModel(*imported.module);
  GraphImporter graph(files->model, programFile, &context, body);
  if (failed(graph.importModel(*inputs))) return failure();
  warnOfDoubts(*files, programFile, body, graph.reachesParameters());
  if (failed(finishModel(*imported.module))) return failure();
  return imported;
}

}  // namespace meshwright
