// Passes that note what predictions need to know, while the IR still shows it.
#pragma once

#include "dialects/mlir.h"
#include "passes/planner/cluster/cost_model.h"

namespace meshwright::planner {

/// Counts the products of the whole step, before anything is split, copied or recomputed.
LogicalResult countFlops(ModuleOp module);
double modelFlopsOf(ModuleOp module);

/// Counts what each of the CPU's generated kernels executes.
LogicalResult countInstructions(ModuleOp module);
/// An entry for each of the program's kernels, which were written from `module`.
std::vector<Arithmetic> arithmeticOf(ModuleOp module, const program::Program& program);

}  // namespace meshwright::planner
