// The report as one page that works offline. docs/report.md describes it.
#pragma once

#include "absl/status/statusor.h"
#include "frontend/compile.h"
#include "frontend/report.h"

namespace meshwright {

struct PageOptions {
  std::string title;
  std::string trace;  // A file from `dist-run --trace`, or empty.
};

/// The other arguments are those of `jsonReport`. Fails only because of the trace.
absl::StatusOr<std::string> htmlReport(ModuleOp lowered, const CompiledModel& compiled,
                                       const PlanFile& plan, const SearchResult* search,
                                       const PageOptions& options);

}  // namespace meshwright
