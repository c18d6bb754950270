// Source locations, as users read them.
#pragma once

#include "dialects/mlir.h"

namespace meshwright {

/// "model.mlir:3:8", or "blocks.0.up (model.py:12, node 'linear')". Empty if nothing is known.
std::string describeLocation(Location location);

/// What a plan calls the value.
inline constexpr StringLiteral kNameFact = "name";
/// Where a plan marks the value.
inline constexpr StringLiteral kAnnotationFact = "annotation";
/// By mesh axis: the annotation from which the value's split comes.
inline constexpr StringLiteral kOriginsFact = "origins";
/// Why the value is resharded.
inline constexpr StringLiteral kReasonFact = "reason";
/// The mesh on which the op runs, and those that are derived from it: its pipeline stage.
inline constexpr StringLiteral kMeshFact = "mesh";
/// The region whose inner values are computed again for their derivatives.
inline constexpr StringLiteral kRecomputeFact = "recompute";
/// The number of the pipeline stage that the model's file gives the op.
inline constexpr StringLiteral kStageFact = "stage";
/// The op is part of a derivative of the one that is written there.
inline constexpr StringLiteral kDerivedFact = "derived";

/// `location`, carrying a fact that explanations read. It is described as before.
Location withFact(Location location, StringRef name, Attribute fact);
/// Null if it carries none of that name.
Attribute factOf(Location location, StringRef name);

}  // namespace meshwright
