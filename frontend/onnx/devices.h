// Writes ONNX's multi-device annotations into the module, as shardings and stages.
#pragma once

#include "frontend/onnx/device_mesh.h"
#include "frontend/onnx/import.h"
#include "frontend/onnx/model_file.h"

namespace meshwright::onnx_import {

class Devices {
 public:
  /// Gives `module` its mesh and its pipeline, if the model has annotations.
  static FailureOr<Devices> read(const ModelFile& file, const PlannedMesh& planned,
                                 ModuleOp module);

  /// `location`, with the node's stage.
  Location staged(const onnx::NodeProto& node, Location location) const;
  /// Those that the mesh can express.
  ArrayRef<Placement> placementsOf(const onnx::NodeProto& node) const;
  absl::StatusOr<dist::ShardingAttr> shardingOf(const Placement& placement,
                                                ArrayRef<int64_t> shape) const;

 private:
  DeviceMesh mesh_;
  std::map<const onnx::NodeProto*, NodeDevices> nodes_;
};

}  // namespace meshwright::onnx_import
