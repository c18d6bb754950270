// Cuts a trace from `dist-run` down to what the page shows of it.
#pragma once

#include "absl/status/statusor.h"
#include "frontend/html_report/page_data.h"

namespace meshwright::html {

/// A trace of the last whole step, on the first rank of each class. `steps_before` counts those
/// that it leaves out.
absl::StatusOr<json::Object> lastStepOfTrace(const std::string& path,
                                             const program::Program& program);

}  // namespace meshwright::html
