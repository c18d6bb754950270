#include "runtime/launch/launcher.h"

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

constexpr int kLargestPort = 65535;

absl::StatusOr<int> number(const Environment& environment, const std::string& name, int least,
                           int most) {
  const std::optional<std::string> text = environment(name);
  int value = 0;
  if (text && absl::SimpleAtoi(*text, &value) && value >= least && value <= most) return value;
  return invalidInput("the variable ", name, " is ", text ? "'" + *text + "'" : "not set",
                      "; the launcher must set it to a whole number from ", least, " to ", most);
}

struct Variables {
  std::string rank, worldSize, localRank;
};

absl::StatusOr<Launch> readLaunch(const Environment& environment, Launcher launcher,
                                  const Variables& names) {
  Launch launch{.launcher = launcher};
  MW_ASSIGN_OR_RETURN(launch.worldSize, number(environment, names.worldSize, 1, INT_MAX));
  MW_ASSIGN_OR_RETURN(launch.rank, number(environment, names.rank, 0, launch.worldSize - 1));
  if (environment(names.localRank)) {
    MW_ASSIGN_OR_RETURN(launch.localRank,
                        number(environment, names.localRank, 0, launch.worldSize - 1));
  }
  const bool isSrun = launcher == Launcher::kSrun;
  launch.hasMpi = launcher == Launcher::kMpirun ||
                  (isSrun && (environment("PMIX_RANK") || environment("PMI_RANK")));
  launch.mayHaveOwnGpu =
      isSrun || environment("CUDA_VISIBLE_DEVICES") || !environment(names.localRank);
  return launch;
}

// A batch script has SLURM_PROCID and SLURM_NTASKS too, but no step. The shells of salloc and of
// srun --pty are steps, and are no launch of what is typed into them.
bool isInSlurmStep(const Environment& environment) {
  constexpr uint32_t kFirstSpecialStep = 0xfffffff0;
  uint32_t step = 0;
  return absl::SimpleAtoi(environment("SLURM_STEP_ID").value_or(""), &step) &&
         step < kFirstSpecialStep && environment("SLURM_STEP_NUM_TASKS") &&
         !environment("SLURM_PTY_PORT");
}

// "gpu07" for "gpu[07-09,12],login1".
std::string firstHost(std::string_view list) {
  std::string host;
  for (size_t at = 0; at < list.size() && list[at] != ','; ++at) {
    if (list[at] != '[') {
      host += list[at];
      continue;
    }
    const size_t end = std::min(list.find(']', at), list.size());
    const std::string_view ranges = list.substr(at + 1, end - at - 1);
    host += ranges.substr(0, ranges.find_first_of(",-"));
    at = end;
  }
  return host;
}

absl::StatusOr<int> findPort(const Launch& launch, const Environment& environment) {
  if (environment("MESHWRIGHT_PORT"))
    return number(environment, "MESHWRIGHT_PORT", 1, kLargestPort);
  if (launch.launcher == Launcher::kTorchrun || environment("MASTER_PORT")) {
    // torchrun's own store may be listening on MASTER_PORT.
    const int offset = environment("TORCHELASTIC_USE_AGENT_STORE") == "True" ? 1 : 0;
    MW_ASSIGN_OR_RETURN(const int port,
                        number(environment, "MASTER_PORT", 1, kLargestPort - offset));
    return port + offset;
  }
  // Below Linux's ephemeral ports, and apart for the jobs and steps that are likely to share a
  // node.
  MW_ASSIGN_OR_RETURN(const int64_t job, number(environment, "SLURM_JOB_ID", 0, INT_MAX));
  MW_ASSIGN_OR_RETURN(const int64_t step, number(environment, "SLURM_STEP_ID", 0, INT_MAX));
  return static_cast<int>(20'000 + (job * 17 + step) % 9'000);
}

}  // namespace

std::string_view launcherName(Launcher launcher) {
  switch (launcher) {
    case Launcher::kTorchrun:
      return "torchrun";
    case Launcher::kMpirun:
      return "mpirun";
    case Launcher::kSrun:
      return "srun";
    default:
      return "dist-run";
  }
}

std::optional<std::string> processEnvironment(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

absl::StatusOr<Launch> detectLaunch(const Environment& environment) {
  if (environment("RANK") && environment("WORLD_SIZE")) {
    return readLaunch(environment, Launcher::kTorchrun, {"RANK", "WORLD_SIZE", "LOCAL_RANK"});
  }
  if (environment("OMPI_COMM_WORLD_SIZE")) {
    return readLaunch(
        environment, Launcher::kMpirun,
        {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"});
  }
  // MPICH's mpirun.
  if (environment("MPI_LOCALRANKID") && environment("PMI_SIZE")) {
    return readLaunch(environment, Launcher::kMpirun, {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"});
  }
  if (isInSlurmStep(environment)) {
    return readLaunch(environment, Launcher::kSrun,
                      {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"});
  }
  return Launch();
}

absl::StatusOr<MeetingPlace> findMeetingPlace(const Launch& launch,
                                              const Environment& environment) {
  const bool isSrun = launch.launcher == Launcher::kSrun;
  const auto text = [&](const std::string& name) { return environment(name).value_or(""); };
  MeetingPlace place;
  // torchruns that were each started by an srun of their own still make one run.
  place.run = isSrun ? absl::StrCat("srun ", text("SLURM_JOB_ID"), ".", text("SLURM_STEP_ID"))
                     : absl::StrCat("torchrun ", text("TORCHELASTIC_RUN_ID"), " ",
                                    text("MASTER_ADDR"), ":", text("MASTER_PORT"));
  const bool isOneMachine =
      isSrun ? text("SLURM_STEP_NUM_NODES") == "1" : text("LOCAL_WORLD_SIZE") == text("WORLD_SIZE");
  if (isOneMachine && !environment("MESHWRIGHT_PORT")) return place;

  place.host = text("MASTER_ADDR");
  if (place.host.empty() && isSrun) place.host = firstHost(text("SLURM_STEP_NODELIST"));
  if (place.host.empty()) {
    return invalidInput("the ranks cannot find each other; set MASTER_ADDR to rank 0's machine");
  }
  MW_ASSIGN_OR_RETURN(place.port, findPort(launch, environment));
  return place;
}

}  // namespace meshwright
