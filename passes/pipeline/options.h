// The pipeline that a module asks for.
#pragma once

#include "dialects/mlir.h"
#include "passes/pipeline/pipeline.pb.h"

namespace meshwright {

/// The module's attribute that holds the text of a plan's `pipeline` message.
inline constexpr StringLiteral kPipelineAttr = "nn.pipeline";
/// The one that holds where the plan says so.
inline constexpr StringLiteral kPipelinePlaceAttr = "nn.pipeline_place";

/// The defaults if the module has none. Fails, with an error, if a setting is out of range.
FailureOr<plan::Pipeline> pipelineOf(ModuleOp module);
void setPipeline(ModuleOp module, const plan::Pipeline& options);
/// Where errors about the pipeline as a whole belong.
Location placeOfPipeline(ModuleOp module);

LogicalResult verifyPipeline(const plan::Pipeline& options,
                             function_ref<Location(StringRef field)> locate);
/// As given, or the schedule's default.
int64_t virtualStagesOf(const plan::Pipeline& options);

}  // namespace meshwright
