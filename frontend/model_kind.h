// Tells what a path that was given as a model holds.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace meshwright {

struct ModelSource {
  enum class Format : uint8_t { Mlir, Onnx, Paddle };
  Format format;
  std::string path;  // For Paddle, that of its .json or .pdmodel.
};

/// What is no model is named for what it is, with the way to make one of it.
absl::StatusOr<ModelSource> identifyModel(const std::string& path);

/// An error if `destination` is a file of the Paddle model that `model` names, as "net.json" is of
/// "net".
absl::Status checkSparesModel(const std::string& destination, const std::string& model);

}  // namespace meshwright
