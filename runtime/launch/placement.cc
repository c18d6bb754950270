#include "runtime/launch/placement.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>

#include "runtime/io/file.h"
#include "runtime/support/errors.h"
#include "runtime/support/host.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

// A launcher may bind each rank to its own cores, several to one socket, or none at all.
struct Seat {
  std::array<char, HOST_NAME_MAX + 4> machine{};
  int cores = 0;
  cpu_set_t mask{};

  bool sharesCoresWith(const Seat& other) const {
    if (machine != other.machine) return false;
    cpu_set_t both;
    CPU_AND(&both, &mask, &other.mask);
    return CPU_COUNT(&both) > 0;
  }
};

Seat ownSeat() {
  Seat seat{.cores = usableCores()};
  gethostname(seat.machine.data(), seat.machine.size() - 1);
  if (sched_getaffinity(0, sizeof seat.mask, &seat.mask) != 0) CPU_SET(0, &seat.mask);
  return seat;
}

}  // namespace

absl::StatusOr<int> chooseGpu(const Launch& launch, int visible) {
  if (launch.localRank < visible) return launch.localRank;
  if (visible == 1 && launch.mayHaveOwnGpu) return 0;
  return invalidInput(launcherName(launch.launcher), " started at least ", launch.localRank + 1,
                      " ranks on the machine of rank ", launch.rank, ", which sees ", visible,
                      visible == 1 ? " GPU" : " GPUs", "; start one rank for each GPU");
}

absl::StatusOr<int> agreeOnCoresPerRank(ProcessGroup& processes) {
  constexpr std::string_view kPurpose = "dividing the cores";
  const Seat own = ownSeat();
  MW_ASSIGN_OR_RETURN(
      const std::vector<std::string> texts,
      processes.gather(std::string(asText(std::as_bytes(std::span(&own, 1)))), kPurpose));
  std::vector<Seat> seats(texts.size());
  for (size_t index = 0; index < texts.size(); ++index) {
    texts[index].copy(reinterpret_cast<char*>(&seats[index]), sizeof(Seat));
  }
  int least = INT_MAX;
  for (const Seat& seat : seats) {
    const auto sharers = std::ranges::count_if(
        seats, [&](const Seat& other) { return seat.sharesCoresWith(other); });
    least = std::min(least, seat.cores / std::max(1, static_cast<int>(sharers)));
  }
  MW_RETURN_IF_ERROR(
      processes.broadcast(0, std::as_writable_bytes(std::span(&least, 1)), kPurpose));
  return least;
}

}  // namespace meshwright
