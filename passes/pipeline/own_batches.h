// A pipeline whose loss is the mean or the sum of the micro-batches' own.
#pragma once

#include "dialects/mlir.h"
#include "passes/pipeline/pipeline.pb.h"

namespace meshwright {

/// How the names start of the boolean inputs that stand for a micro-batch's rows until the step is
/// split. All their elements are true, which no simplification can know.
inline constexpr StringLiteral kRowsInputPrefix = "#rows";
/// On an output or a metric: it is the sum of what the micro-batches give.
inline constexpr StringLiteral kSummedAttr = "nn.summed";

/// Rewrites the differentiated step so that each micro-batch runs all of it alone.
LogicalResult splitIntoOwnBatches(Block& body, const plan::Pipeline& options);

}  // namespace meshwright
