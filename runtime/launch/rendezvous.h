// Connects the processes of a launcher that gives them no link of its own.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "runtime/comm/socket_link.h"
#include "runtime/launch/launcher.h"

namespace meshwright {

// Rank 0 listens at `place` until all the others have connected, and turns away whatever does not
// greet it as a missing rank of this run.
absl::StatusOr<PeerSockets> meet(const Launch& launch, const MeetingPlace& place,
                                 std::optional<Clock::duration> timeout);

}  // namespace meshwright
