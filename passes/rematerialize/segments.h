// Cuts each stage's forward pass into segments that are worth recomputing.
#pragma once

#include "dialects/dist/ops.h"

namespace meshwright {

/// The positions of ops in the body.
using Segment = std::vector<int64_t>;
using Segmentation = std::vector<Segment>;

struct StageSegments {
  dist::MeshAttr mesh;
  std::vector<Segmentation> choices;  // Those that are likely to need the least memory come first.
};

/// `inFlight` is about how many micro-batches a stage keeps activations of.
std::vector<StageSegments> findSegments(Block& body, int64_t inFlight);

}  // namespace meshwright
