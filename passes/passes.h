// The passes from a model to generated kernels. registry.cc registers them and gives their order.
#pragma once

#include "dialects/mlir.h"

namespace meshwright {

/// Checks that the module is one `func.func @main()` of the ops and attributes that users may
/// write, with distinct labels.
LogicalResult verifyModel(ModuleOp module);

// autodiff/
LogicalResult expandGradients(ModuleOp module);
LogicalResult decomposeComposites(ModuleOp module);

// attention/
LogicalResult tileAttention(ModuleOp module);
LogicalResult lowerAttention(ModuleOp module);

// precision/
LogicalResult applyPrecision(ModuleOp module);
LogicalResult roundValues(ModuleOp module);
LogicalResult narrowReshards(ModuleOp module);

// random/
LogicalResult expandRandom(ModuleOp module);

// training/
LogicalResult differentiateLoss(ModuleOp module);
LogicalResult attachOptimizer(ModuleOp module);
LogicalResult addEvaluation(ModuleOp module);

// update/
LogicalResult planUpdates(ModuleOp module);
LogicalResult viewOwnParts(ModuleOp module);
LogicalResult orderUpdates(ModuleOp module);

// zero/
LogicalResult packState(ModuleOp module);

// rematerialize/
LogicalResult fitMemory(ModuleOp module);
LogicalResult rematerialize(ModuleOp module);

// local_map/
LogicalResult expandLocalMaps(ModuleOp module);

// pipeline/
LogicalResult prepareOwnLosses(ModuleOp module);
LogicalResult assignStages(ModuleOp module);
LogicalResult copyPerStage(ModuleOp module);
LogicalResult splitMicroBatches(ModuleOp module);

// sharding/
LogicalResult ringAttention(ModuleOp module);
LogicalResult propagateShardings(ModuleOp module);
LogicalResult insertReshards(ModuleOp module);
LogicalResult lowerReshards(ModuleOp module);
LogicalResult verifyShardings(ModuleOp module);

// partition/
LogicalResult partitionRanks(ModuleOp module);

// codegen/
LogicalResult targetCuda(ModuleOp module);
LogicalResult lowerConvolutions(ModuleOp module);
LogicalResult lowerDots(ModuleOp module);
LogicalResult fuseEpilogues(ModuleOp module);
LogicalResult splitReductions(ModuleOp module);
LogicalResult fuseKernels(ModuleOp module);
LogicalResult viewMicroBatches(ModuleOp module);
LogicalResult planMemory(ModuleOp module);
LogicalResult describeKernels(ModuleOp module);
LogicalResult generateCpuKernels(ModuleOp module);
LogicalResult lowerKernelsToLlvm(ModuleOp module);
LogicalResult generateCudaKernels(ModuleOp module);
LogicalResult lowerKernelsToNvvm(ModuleOp module);

}  // namespace meshwright
