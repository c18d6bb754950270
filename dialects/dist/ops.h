// The dist dialect's ops. ops.td documents them.
#pragma once

#include "dialects/dist/step.h"

#define GET_OP_CLASSES
#include "dialects/dist/ops.h.inc"

namespace meshwright::dist {

/// Builds the op that takes `input` to `to`, which must be one step away.
Value buildStep(nn::Builder& builder, Value input, const Sharding& to);

/// Whether `op` is one that `buildStep` builds.
bool isStep(Operation* op);

/// Whether `op` is a step from one mesh to another, as between the stages of a pipeline.
bool leavesMesh(Operation* op);

}  // namespace meshwright::dist
