// The parts of the pass `rematerialize`. The body's reshards are lowered.
#pragma once

#include "dialects/dist/ops.h"

namespace meshwright {

/// On a module: how much memory a rank may have, in GiB.
inline constexpr StringLiteral kMemoryAttr = "nn.memory_gib";
/// On a module: a list of patterns, as a plan's `recompute` has them.
inline constexpr StringLiteral kRecomputeAttr = "nn.recompute";

/// Whether the op's result is its operand in another guise, so that only the operand is kept.
bool isGuise(Operation* op);

/// Has derivatives use copies of the ops within each region that `kRecomputeFact` marks.
void recomputeRegions(Block& body);

/// Gathers a bucket of parameters again for each visit, `prefetch` visits ahead.
void regatherBuckets(Block& body, int64_t prefetch);

}  // namespace meshwright
