// A link over MPI, through a plugin that is loaded only now.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "runtime/comm/link.h"

namespace meshwright {

struct MpiOptions {
  int rank = 0;  // As the launcher tells them. MPI must agree.
  int worldSize = 1;
  std::optional<Clock::duration> timeout;  // For starting MPI, and for ending it.
  size_t mostMessageBytes = 1 << 30;       // MPI counts in int, so longer messages go in parts.
};

// Once in a process. The plugin is ../lib/libmeshwright_mpi.so from the executable's folder.
absl::StatusOr<std::unique_ptr<Link>> openMpiLink(const MpiOptions& options);

}  // namespace meshwright
