// Writes a plan into a model as attributes and ops, so that later passes need only the IR.
#pragma once

#include "frontend/plan/plan_file.h"

namespace meshwright {

LogicalResult applyPlan(ModuleOp module, const PlanFile& plan);

/// As `--apply-plan=file=PATH`.
void registerApplyPlanPass();

// Its parts.
LogicalResult applyTies(Block& body, const PlanFile& plan);
LogicalResult applyInit(Block& body, const PlanFile& plan);
LogicalResult applyTraining(Block& body, const PlanFile& plan);
LogicalResult applyMemory(ModuleOp module, Block& body, const PlanFile& plan);
/// For what an export has lost: `freeze` makes up for a parameter, and the rest cannot be trained.
LogicalResult applyLost(Block& body, const PlanFile& plan);
std::vector<std::string> lostParameters(Block& body);
LogicalResult applyShardings(ModuleOp module, Block& body, const PlanFile& plan);
/// For a model that is still being written: the mesh, and the rules that match its sources so far.
LogicalResult applyShardingsToSources(ModuleOp module, Block& body, const PlanFile& plan);

/// The loss of a plan that names none, among the model's outputs of one float each.
std::optional<std::string> defaultLoss(ArrayRef<std::string> scalarOutputs, bool trains);

}  // namespace meshwright
