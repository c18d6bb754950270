#include "frontend/onnx/import.h"

#include "dialects/nn/ops.h"
#include "frontend/onnx/graph.h"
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
                                    const InputShapes& shapes) {
  context.loadDialect<func::FuncDialect, nn::NnDialect>();
  OpBuilder builder(&context);
  const Location nowhere = builder.getUnknownLoc();
  const absl::StatusOr<onnx_import::ModelFile> file = onnx_import::readModelFile(path);
  if (!file.ok()) return emitError(nowhere, file.status().message());
  if (const std::string sign = onnx_import::signOfOptimizer(*file->model); !sign.empty()) {
    emitWarning(nowhere) << path << ": the exporter's optimizer has run (" << sign
                         << "). It renames, merges, unties and drops parameters, so this model "
                         << "may not train as the original does; export it with "
                         << "torch.onnx.export(..., dynamo=True, optimize=False)";
  }

  ImportedModel imported{ModuleOp::create(nowhere)};
  builder.setInsertionPointToEnd(imported.module->getBody());
  auto main = builder.create<func::FuncOp>(nowhere, "main", builder.getFunctionType({}, {}));
  Block& body = *main.addEntryBlock();
  if (failed(onnx_import::GraphImporter(*file, &context, body, imported.weights)
                 .importModel(shapes))) {
    return failure();
  }
  OpBuilder::atBlockEnd(&body).create<func::ReturnOp>(nowhere);
  if (failed(simplify(*imported.module))) return failure();
  return imported;
}

}  // namespace meshwright
