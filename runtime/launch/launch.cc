#include "runtime/launch/launch.h"

#include <thread>

#include "runtime/comm/mpi_link.h"
#include "runtime/cuda/backend.h"
#include "runtime/launch/children.h"
#include "runtime/launch/rendezvous.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

using Timeout = std::optional<Clock::duration>;
using Work = absl::FunctionRef<absl::Status(const Membership&)>;

// Time for a rank that has learnt of a failure to write its metrics and release its GPU.
constexpr std::chrono::seconds kGrace(5);
// A launcher may kill all ranks as soon as one exits with a failure, so rank 0 gets to go first.
constexpr std::chrono::milliseconds kHeadStart(500);

absl::Status runAsRank(const Launch& launch, std::unique_ptr<Link> link, Timeout timeout,
                       Work work) {
  const auto processes =
      std::make_shared<ProcessGroup>(launch.rank, launch.worldSize, std::move(link), timeout);
  const Activity::Scope starting(processes->activity(), "starting");
  return processes->finish(work({launch, processes}));
}

absl::Status checkGpuCount(int ranks) {
  MW_ASSIGN_OR_RETURN(const int gpus, cuda::deviceCount());
  if (ranks <= gpus) return absl::OkStatus();
  return invalidInput("the program has ", ranks, " ranks, and this machine shows ", gpus,
                      gpus == 1 ? " GPU" : " GPUs", "; compile it for a smaller mesh, or start it ",
                      "on several machines with srun, mpirun or torchrun");
}

absl::Status startOnLocalGpus(int ranks, Timeout timeout, Work work) {
  // Even counting the GPUs starts the driver, which this process could then not fork.
  MW_RETURN_IF_ERROR(runInChildren(1, kGrace, timeout,
                                   [&](int, const PeerSockets&) { return checkGpuCount(ranks); }));
  return runInChildren(ranks, kGrace, timeout, [&](int rank, PeerSockets sockets) {
    const Launch launch{
        .launcher = Launcher::kDistRun, .rank = rank, .worldSize = ranks, .localRank = rank};
    return runAsRank(launch, createSocketLink(std::move(sockets)), timeout, work);
  });
}

absl::StatusOr<std::unique_ptr<Link>> openLink(const Launch& launch, bool isForGpus,
                                               Timeout timeout) {
  // GPUs need little of the link, so under srun they do without an MPI that fits the site's Slurm.
  if (isForGpus && launch.launcher != Launcher::kMpirun) {
    MW_ASSIGN_OR_RETURN(const MeetingPlace place, findMeetingPlace(launch));
    MW_ASSIGN_OR_RETURN(PeerSockets sockets, meet(launch, place, timeout));
    return createSocketLink(std::move(sockets));
  }
  if (!launch.hasMpi) {
    return invalidInput("the ranks of a CPU program communicate over MPI, which this ",
                        launcherName(launch.launcher), " does not set up; use mpirun, ",
                        "srun --mpi=pmix, or dist-run alone, which runs all ranks as threads");
  }
  return openMpiLink({.rank = launch.rank, .worldSize = launch.worldSize, .timeout = timeout});
}

absl::Status runLaunched(const Launch& launch, bool isForGpus, Timeout timeout, Work work) {
  MW_ASSIGN_OR_RETURN(std::unique_ptr<Link> link, openLink(launch, isForGpus, timeout));
  absl::Status status = runAsRank(launch, std::move(link), timeout, work);
  // After a death the launcher is about to kill all, and rank 0 may be the one that is gone.
  const bool yields = !status.ok() && !absl::IsUnavailable(status) && launch.rank != 0;
  if (yields) std::this_thread::sleep_for(kHeadStart);
  return status;
}

}  // namespace

absl::Status checkWorldSize(const Launch& launch, int ranks) {
  if (launch.worldSize == ranks) return absl::OkStatus();
  return invalidInput("the program has ", ranks, ranks == 1 ? " rank" : " ranks", ", and ",
                      launcherName(launch.launcher), " started ", launch.worldSize,
                      launch.worldSize == 1 ? " process" : " processes", "; start ", ranks,
                      ", or compile it for a mesh of size ", launch.worldSize);
}

absl::StatusOr<Membership> joinLaunch(const Launch& launch, bool isForGpus, Timeout timeout) {
  MW_ASSIGN_OR_RETURN(std::unique_ptr<Link> link, openLink(launch, isForGpus, timeout));
  return Membership{launch, std::make_shared<ProcessGroup>(launch.rank, launch.worldSize,
                                                           std::move(link), timeout)};
}

absl::Status launchRanks(absl::FunctionRef<absl::StatusOr<const program::Program*>()> read,
                         Timeout timeout, Work work) {
  MW_ASSIGN_OR_RETURN(const Launch launch, detectLaunch());
  if (launch.launcher == Launcher::kMpirun && launch.worldSize > 1) {
    const auto readAndWork = [&](const Membership& membership) -> absl::Status {
      ProcessGroup& processes = *membership.processes;
      {
        const Activity::Scope reading(processes.activity(), "reading the program");
        const absl::StatusOr<const program::Program*> program = read();
        MW_RETURN_IF_ERROR(processes.agree(
            program.ok() ? checkWorldSize(launch, (*program)->world_size()) : program.status(),
            "reading the program"));
      }
      return work(membership);
    };
    return runLaunched(launch, /*isForGpus=*/false, timeout, readAndWork);
  }
  MW_ASSIGN_OR_RETURN(const program::Program* program, read());
  const int ranks = program->world_size();
  const bool isForGpus = program->target().kind() == program::Target::CUDA;
  if (launch.launcher == Launcher::kNone) {
    return isForGpus && ranks > 1 ? startOnLocalGpus(ranks, timeout, work) : work({});
  }
  MW_RETURN_IF_ERROR(checkWorldSize(launch, ranks));
  return ranks == 1 ? work({launch}) : runLaunched(launch, isForGpus, timeout, work);
}

}  // namespace meshwright
