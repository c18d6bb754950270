// ONNX lists devices shard by shard. This finds a mesh in whose axes those lists can be written.
#pragma once

#include "dialects/dist/ops.h"
#include "frontend/onnx/device_specs.h"

namespace meshwright::onnx_import {

/// A mesh whose ranks are ONNX's devices.
struct DeviceMesh {
  /// For each of the placement's cuts, the axes over which it runs, the major one first. Nothing if
  /// the shards do not lie along the axes of one stage.
  std::optional<SmallVector<Shape>> axesOf(const Placement& placement) const;

  dist::MeshAttr mesh;
  /// The one along which the stages lie.
  std::optional<int> stageAxis;
};

/// Makes stages of nodes that lie on different devices, unless some have stages already.
void inferStages(DeviceConfiguration& configuration);

/// With the fewest axes that can express the most placements: "pp", then "d0", "d1" and so on.
DeviceMesh meshFor(const DeviceConfiguration& configuration, MLIRContext* context);

/// `mesh` with the axis whose slices are the configuration's stages, if there is one.
DeviceMesh withStageAxis(dist::MeshAttr mesh, const DeviceConfiguration& configuration);

}  // namespace meshwright::onnx_import
