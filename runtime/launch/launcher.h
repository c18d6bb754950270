// Finds out from the environment whether a launcher started this process as one rank of many.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace meshwright {

enum class Launcher : uint8_t { kNone, kDistRun, kTorchrun, kMpirun, kSrun };

std::string_view launcherName(Launcher launcher);

struct Launch {
  Launcher launcher = Launcher::kNone;
  int rank = 0;
  int worldSize = 1;
  int localRank = 0;           // Among the ranks on this machine.
  bool hasMpi = false;         // Whether the launcher lets MPI find the other ranks.
  bool mayHaveOwnGpu = false;  // Whether each rank may have been shown a different GPU.
};

// Where rank 0 waits for the others, when they meet without MPI.
struct MeetingPlace {
  std::string host;  // Empty if all ranks are on this machine, and so need no network.
  int port = 0;
  std::string run;  // Equal for the ranks of one run, and different for other runs.
};

// The value of a variable, unless it is unset or empty.
using Environment = std::function<std::optional<std::string>(const std::string& name)>;
std::optional<std::string> processEnvironment(const std::string& name);

// torchrun comes before mpirun and that before srun, since each may run inside the next.
absl::StatusOr<Launch> detectLaunch(const Environment& environment = processEnvironment);

// For a launch by torchrun or srun.
absl::StatusOr<MeetingPlace> findMeetingPlace(const Launch& launch,
                                              const Environment& environment = processEnvironment);

}  // namespace meshwright
