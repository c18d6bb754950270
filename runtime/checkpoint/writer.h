// Saves a session's state as a checkpoint.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "runtime/session/session.h"

namespace meshwright {

// Whether a checkpoint could be saved to `folder` now. Leaves nothing behind.
absl::Status checkCheckpointDestination(const std::string& folder);

// Creates `folder` if need be. At every moment it holds the earlier checkpoint or the new one, and
// other files in it are left alone. A failure to write does not harm the session. Every process
// calls it, with a folder that they share, and gets the same answer.
absl::Status saveCheckpoint(const std::string& folder, Session& session);

}  // namespace meshwright
