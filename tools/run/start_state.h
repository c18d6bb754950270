// dist-run's --load and --resume.
#pragma once

#include "tools/run/request.h"

namespace meshwright {

// Sets the session's state from --load.
absl::Status loadState(const Request& request, Session& session);

// Sets it from the last good checkpoint of --save, and makes `request` load that and take the steps
// that are left. Gives the step from which the job set out, or nothing if there is no checkpoint.
absl::StatusOr<std::optional<int64_t>> resume(Request& request, Session& session);

// Refuses a run whose save would only drop the optimizer's state from what it has loaded.
absl::Status checkSaveLosesNothing(const Request& request, const Session& session);

}  // namespace meshwright
