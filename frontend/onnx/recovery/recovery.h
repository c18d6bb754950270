// Undoes what an exporter's optimizer has done to a model's parameters, as far as the file shows
// it.
#pragma once

#include "frontend/onnx/model_file.h"

namespace meshwright::onnx_import {

/// Something of the original that training needs, and that the file no longer has.
struct Loss {
  /// Freezing this parameter makes up for it. Empty if nothing does.
  std::string parameter;
  /// The initializers that hold what is left of it.
  std::vector<std::string> standIns;
  /// "it folded 'pos.weight' into 'embedding_1'".
  std::string cause;
};

struct Recovery {
  /// What was undone: "'a.weight' was transposed".
  std::vector<std::string> repairs;
  /// What had to be guessed, as whole sentences.
  std::vector<std::string> doubts;
  std::vector<Loss> losses;
};

/// Rewrites `file`'s graph into the one that the exporter would have written without optimizing.
absl::StatusOr<Recovery> recoverOriginal(ModelFile& file);

}  // namespace meshwright::onnx_import
