// What passes on the global program assume of a module.
#pragma once

#include "dialects/dist/ops.h"

namespace meshwright {

inline constexpr StringLiteral kMainFunction = "main";
inline constexpr StringLiteral kEvalFunction = "eval";
inline constexpr StringLiteral kLossMetric = "loss";

/// The body of `@main`. Null, with an error, unless the module is a well-formed model.
Block* modelBody(ModuleOp module);

/// Those checks of `verifyModel` that passes can break by adding state, results and derivatives.
LogicalResult verifyLabelsAndSizes(Block& body);

/// Fails, at its op, if a value has no sharding.
LogicalResult verifyPropagated(Block& body);

/// The meshes that the module names, the main one first: the module's own, or else the largest.
/// With none, that is a single rank. Empty, with an error, if they leave ranks out.
SmallVector<dist::MeshAttr> meshesOf(ModuleOp module);
/// Likewise for a model that is not whole yet, and so may leave ranks out.
SmallVector<dist::MeshAttr> namedMeshes(ModuleOp module);
/// The main mesh; null after such an error.
dist::MeshAttr meshOf(ModuleOp module);
/// How many ranks the meshes have between them; 0 after such an error.
int64_t rankCountOf(ModuleOp module);

/// A snapshot, for loops that add and erase ops.
SmallVector<Operation*> opsOf(Block& block);

/// The results of the ops that are `origins`, and all that follows from those.
DenseSet<Value> valuesFrom(Block& body, function_ref<bool(Operation*)> origins);

/// The floats from which a gradient flows on to a parameter that is trained, or to one of
/// `variables`.
DenseSet<Value> valuesWithGradients(Block& body, DenseSet<Value> variables = {});

/// Canonicalizes, and merges equal ops.
void simplifyModel(ModuleOp module);

/// Erases pure ops whose results nobody uses.
void eraseDeadOps(Block& block);

}  // namespace meshwright
