// Cuts a list of layers into chunks, as a pipeline's `segment` says. It knows nothing of MLIR.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace meshwright::pipeline {

struct Layer {
  std::string path;
  std::string className;  // Empty if it is not known.
  double cost = 0;
};

/// Chunk k holds the layers from `cuts[k]` up to `cuts[k + 1]`.
using Cuts = std::vector<int64_t>;

absl::StatusOr<Cuts> cutLayers(const std::vector<Layer>& layers, const std::string& segment,
                               int64_t chunks);

/// Whether `segment` is "layer:PATTERN", and the pattern is found in `className`.
bool selectsClass(const std::string& segment, const std::string& className);

/// Chunks are dealt round the stages, or with `turns` down the stages and back up.
int64_t stageOfChunk(int64_t chunk, int64_t stages, bool turns);

}  // namespace meshwright::pipeline
