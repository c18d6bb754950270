// Opens an .onnx file.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "onnx/onnx_pb.h"

namespace meshwright::onnx_import {

struct ModelFile {
  std::string path;
  /// With its local functions inlined, and without nodes that no output needs.
  std::shared_ptr<const onnx::ModelProto> model;
  /// The version of the standard operators.
  int opset = 0;
};

absl::StatusOr<ModelFile> readModelFile(const std::string& path);

}  // namespace meshwright::onnx_import
