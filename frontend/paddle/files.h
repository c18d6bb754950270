// Finds and opens the files that paddle.jit.save wrote under one prefix.
#pragma once

#include "frontend/paddle/saved_model.h"

namespace meshwright::paddle_import {

/// The .json or .pdmodel file that `path` stands for: it is one of the model's files, their common
/// prefix, or a folder with one model. Empty if it is none of those.
absl::StatusOr<std::string> findProgramFile(const std::string& path);

struct ModelFiles {
  SavedModel model;
  TensorSet weights;        // They point into a mapping of their file.
  std::string missingInfo;  // The path of a .pdmodel's .pdiparams.info, if there is none.
};

absl::StatusOr<ModelFiles> readModelFiles(const std::string& programFile);

}  // namespace meshwright::paddle_import
