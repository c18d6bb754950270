// What a model says of its own shardings.
#pragma once

#include "dialects/dist/ops.h"

namespace meshwright {

/// Where the annotation of `op` is written.
Location annotationOf(Operation* op);

/// Whether `value` is a piece of state, or a view or a conversion of one.
bool comesFromState(Value value);

/// Fails, showing both, if two annotations on one value disagree.
LogicalResult verifyAnnotations(Block& body);

/// Gives each value one of `meshes`: its own, that of an operand, or that of a user.
DenseMap<Value, dist::MeshAttr> assignMeshes(Block& body, ArrayRef<dist::MeshAttr> meshes);

}  // namespace meshwright
