// Finds where the NaN or the infinity in a step's loss comes from.
#pragma once

#include <string>

#include "runtime/debug/variant.h"

namespace meshwright {

// Runs the session up to the step of that number, which lies ahead, and takes it and the one before
// in a variant that reports on every value. Only the first process gets the explanation, whose
// lines end in newlines.
absl::StatusOr<std::string> explainNonFiniteLoss(Session& session, const VariantSource& source,
                                                 StepKind kind, const Dataset& data, int64_t step);

}  // namespace meshwright
