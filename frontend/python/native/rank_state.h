// A session's state as single ranks hold it. Nothing here talks to another process.
#pragma once

#include "frontend/python/native/binding.h"
#include "runtime/session/session.h"

namespace meshwright::python {

/// What `rank`, one of this process's, holds of a tensor. The values are a vector.
TensorPiece readHeld(Session& session, int tensor, int rank);
/// Sets just that, and not the tensor's master or its copies on other ranks.
void writeHeld(Session& session, int tensor, int rank, const HostTensor& values);

/// Copies a tensor and its master within each rank, or returns false if some rank lacks what it
/// needs.
bool copyWithinRanks(Session& source, int from, Session& destination, int to);

}  // namespace meshwright::python
