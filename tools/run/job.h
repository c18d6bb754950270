// A dist-run from its start to its end, in the order in which things happen.
#pragma once

#include "tools/run/request.h"

namespace meshwright {

absl::Status runJob(const Request& request);

}  // namespace meshwright
