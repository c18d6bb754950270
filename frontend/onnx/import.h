// Reads an ONNX model into the nn dialect. docs/import.md says what is accepted.
#pragma once

#include "frontend/import/imported_model.h"

namespace meshwright {

/// What a plan says of the ranks. A model's device annotations are then written in its axes.
struct PlannedMesh {
  std::string mesh;
  std::string stageAxis;
  /// Those of its `shard` rules. No stages lie along an axis that they name.
  std::vector<std::string> specs;
};

/// The module's list of what the export has lost. An entry has a `note` for whoever trains the
/// model, or a `cause` against training it, unless its `parameter` is frozen; its `stand_ins` then
/// are too.
inline constexpr StringLiteral kLostAttr = "nn.lost";
inline constexpr StringLiteral kExportLine =
    R"(torch.onnx.export(model, inputs, "model.onnx", dynamo=True, optimize=False))";

/// An output named so, and then as a buffer, is that buffer's value after the model's `forward`.
inline constexpr StringLiteral kUpdatePrefix = "update of ";

/// Errors and warnings are diagnostics on `context`. With `mayLackData`, weights whose external
/// data is missing are left without values.
FailureOr<ImportedModel> importOnnx(MLIRContext& context, const std::string& path,
                                    const InputShapes& shapes, const PlannedMesh& planned = {},
                                    bool mayLackData = false);

/// The operators that can be imported, by family, in Markdown.
std::string onnxOperatorTable();

}  // namespace meshwright
