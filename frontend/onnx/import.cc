#include "frontend/onnx/import.h"

#include "frontend/onnx/absent.h"
#include "frontend/onnx/graph.h"
#include "frontend/onnx/omissions.h"

namespace meshwright {

FailureOr<ImportedModel> importOnnx(MLIRContext& context, const std::string& path,
                                    const InputShapes& shapes, const PlannedMesh& planned,
                                    bool mayLackData) {
  const Location nowhere = UnknownLoc::get(&context);
  absl::StatusOr<onnx_import::ModelFile> file = onnx_import::readModelFile(path);
  if (!file.ok()) return emitError(nowhere, file.status().message());
  onnx_import::allowMissingData(*file, &context, mayLackData);

  ImportedModel imported{ModuleOp::create(nowhere)};
  Block& body = beginModel(*imported.module);
  if (failed(onnx_import::makeUpForOmissions(*file, *imported.module))) return failure();
  const auto devices = onnx_import::Devices::read(*file, planned, *imported.module);
  if (failed(devices)) return failure();
  if (failed(onnx_import::GraphImporter(*file, *devices, &context, body, imported.weights)
                 .importModel(shapes))) {
    return failure();
  }
  if (failed(onnx_import::checkUpdatedState(*file, body))) return failure();
  if (failed(finishModel(*imported.module))) return failure();
  return imported;
}

}  // namespace meshwright
