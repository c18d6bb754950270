// Checks of the files that a dist-run names, before it begins.
#pragma once

#include <string_view>

#include "tools/run/request.h"

namespace meshwright {

// Whether the results could be written now, and would overwrite no input. Leaves nothing behind.
absl::Status checkDestinations(const Request& request);

// Fails for a pipe, which only one reader can have. `reader` is the other, for the message.
absl::Status checkSourcesCanBeShared(const Request& request, std::string_view reader);

// `folder` need not exist yet.
void warnOfFullDisk(const std::string& folder, uint64_t bytes);

bool savesWhereItLoads(const Request& request);

}  // namespace meshwright
