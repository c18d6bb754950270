// Opens an .onnx file.
#pragma once

#include <memory>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "onnx/onnx_pb.h"
#include "runtime/io/tensor_set.h"

namespace meshwright::onnx_import {

enum class Role : uint8_t { Parameter, Buffer, Constant };

struct ModelFile {
  std::string path;
  /// With its local functions inlined, and without nodes that no output needs.
  std::shared_ptr<onnx::ModelProto> model;
  /// The version of the standard operators.
  int opset = 0;
  /// The elements of initializers that have none in `model`, by name.
  TensorSet contents;
  /// Of the initializers that were added to it.
  std::map<std::string, Role> roles;
  /// The initializers that have a type and a shape, but no elements anywhere.
  std::set<std::string> absent;
};

absl::StatusOr<ModelFile> readModelFile(const std::string& path);

}  // namespace meshwright::onnx_import
