// Compiles a program again from the source that it holds: for one rank, or showing inner values.
#pragma once

#include "frontend/compile.h"
#include "runtime/debug/probes.h"

namespace meshwright {

/// For the target of the program at `path`. The variant has no first values for its state, and has
/// its ProbeList as an attachment.
FailureOr<CompiledModel> compileVariant(MLIRContext& context, const std::string& path,
                                        const VariantRequest& request);

}  // namespace meshwright
