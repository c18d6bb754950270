#include "frontend/onnx/import.h"

#include "dialects/nn/ops.h"
#include "frontend/onnx/absent.h"
#include "frontend/onnx/graph.h"
#include "frontend/onnx/omissions.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
#include "passes/recognize/recognize.h"

namespace meshwright {
namespace {

LogicalResult simplify(ModuleOp module) {
  PassManager passes(module.getContext());
  passes.addPass(createCanonicalizerPass());
  passes.addPass(createCSEPass());
  passes.addPass(createRecognizePass());
  passes.addPass(createCSEPass());
  return passes.run(module);
}

}  // namespace

FailureOr<ImportedModel> importOnnx(MLIRContext& context, const std::string& path,
                                    const InputShapes& shapes, const PlannedMesh& planned,
                                    bool mayLackData) {
  context.loadDialect<func::FuncDialect, nn::NnDialect>();
  OpBuilder builder(&context);
  const Location nowhere = builder.getUnknownLoc();
  absl::StatusOr<onnx_import::ModelFile> file = onnx_import::readModelFile(path);
  if (!file.ok()) return emitError(nowhere, file.status().message());
  onnx_import::allowMissingData(*file, &context, mayLackData);

  ImportedModel imported{ModuleOp::create(nowhere)};
  if (failed(onnx_import::makeUpForOmissions(*file, *imported.module))) return failure();
  const auto devices = onnx_import::Devices::read(*file, planned, *imported.module);
  if (failed(devices)) return failure();
  builder.setInsertionPointToEnd(imported.module->getBody());
  auto main = builder.create<func::FuncOp>(nowhere, "main", builder.getFunctionType({}, {}));
  Block& body = *main.addEntryBlock();
  if (failed(onnx_import::GraphImporter(*file, *devices, &context, body, imported.weights)
                 .importModel(shapes))) {
    return failure();
  }
  if (failed(onnx_import::checkUpdatedState(*file, body))) return failure();
  OpBuilder::atBlockEnd(&body).create<func::ReturnOp>(nowhere);
  if (failed(simplify(*imported.module))) return failure();
  return imported;
}

}  // namespace meshwright
