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

/// The mesh of the op's pipeline stage, which its location records. Null if it has none.
dist::MeshAttr stageOf(Operation* op);
void setStage(Operation* op, dist::MeshAttr mesh);

/// Where `op` should run, given the meshes of those operands that have one: state stays where it
/// is, and otherwise the most data does.
dist::MeshAttr meshOfOperands(Operation& op, function_ref<dist::MeshAttr(Value)> meshOfValue);

/// Gives each value a mesh: its own, its stage's, that of an operand, or that of a user. The first
/// of `meshes` is the main one.
DenseMap<Value, dist::MeshAttr> assignMeshes(Block& body, ArrayRef<dist::MeshAttr> meshes);

}  // namespace meshwright
