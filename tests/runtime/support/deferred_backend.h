// The CPU back end, made to take every freedom that the interfaces give a GPU: nothing runs until a
// fence is awaited, two steps are in flight, and a sequence is recorded once and then replayed.
#pragma once

#include "runtime/session/backend.h"

namespace meshwright {

absl::StatusOr<Backend> createDeferredBackend(const program::Program& program,
                                              const BackendOptions& options);

}  // namespace meshwright
