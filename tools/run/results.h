// dist-run's --outputs, --trace and profiles. Every process makes the calls.
#pragma once

#include "tools/run/request.h"

namespace meshwright {

// All processes get the same answer, and a failure to write does not harm the session.
absl::Status writeOutputs(const Request& request, Session& session);

absl::Status writeTimings(const Request& request, Session& session);

}  // namespace meshwright
