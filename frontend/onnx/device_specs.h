// ONNX's multi-device annotations, checked and in plain terms.
#pragma once

#include "absl/status/statusor.h"
#include "dialects/mlir.h"
#include "onnx/onnx_pb.h"

namespace meshwright::onnx_import {

/// Which devices hold which shard of one of a node's tensors.
struct Placement {
  struct Cut {
    int64_t axis;
    /// Of this factor, if the axis has several.
    int64_t size;
    int64_t shards;
  };

  /// In ascending order.
  Shape devices() const;

  std::string tensor;
  /// The first varies slowest among the shards.
  SmallVector<Cut> cuts;
  /// For each shard.
  SmallVector<Shape> holders;
};

struct NodeDevices {
  const onnx::NodeProto* node;
  std::optional<int64_t> stage;
  std::vector<Placement> placements;
};

struct DeviceConfiguration {
  std::string name;
  int64_t devices = 0;
  /// Those that it says something about, in the graph's order.
  std::vector<NodeDevices> nodes;
};

/// The first with `wantedDevices` that a node uses, or else the first. It has no nodes if there is
/// none.
absl::StatusOr<DeviceConfiguration> readDeviceConfiguration(const onnx::ModelProto& model,
                                                            int64_t wantedDevices);

}  // namespace meshwright::onnx_import
