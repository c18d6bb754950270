// Sets a session's state from a checkpoint, across layouts and precisions.
#pragma once

#include <string>
#include <string_view>

#include "runtime/checkpoint/reader.h"
#include "runtime/session/session.h"

namespace meshwright {

// Whether `path` is meant as a checkpoint, and not as a file or a folder of weights.
bool namesCheckpoint(const std::string& path);

// Every process calls it, and all fail if some have read another checkpoint.
absl::Status checkAllLoadOne(const Manifest& manifest, ProcessGroup& processes);

// Whether it is optimizer state that a run can take up without: the loss scale's.
bool mayStartAfresh(std::string_view name);

// Adds the pieces that set `tensor`, and its master if it has one, to what the checkpoint has as
// `saved`.
void addSavedState(StatePieces& state, const Session& session, int tensor,
                   const CheckpointReader& reader, const Manifest::Tensor& saved);

// Sets the session's state and progress, or changes nothing in any process. Each rank reads and
// verifies only the blocks that it needs. For evaluation it leaves out the optimizer's state.
absl::Status loadCheckpoint(const std::string& checkpoint, Session& session,
                            StepKind purpose = StepKind::kTrain);

}  // namespace meshwright
