// CPU ranks that are processes under mpirun. Messages go in parts of a few kilobytes, as those too
// long for MPI's counts do.
#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "runtime/comm/mpi_link.h"
#include "runtime/comm/process_transport.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/io/file.h"
#include "runtime/support/status_macros.h"
#include "tests/runtime/support/backends.h"
#include "tests/runtime/support/helpers.h"

namespace meshwright {
namespace {

// A process can start MPI once. It ends it even after a test has aborted the ranks, since mpirun
// would take anything else for a failure.
class World final : public testing::Environment {
 public:
  absl::StatusOr<std::shared_ptr<ProcessGroup>> join(std::optional<Clock::duration> timeout) {
    if (processes_) return processes_;
    MW_ASSIGN_OR_RETURN(const Launch launch, detectLaunch());
    MW_ASSIGN_OR_RETURN(std::unique_ptr<Link> link, openMpiLink({.rank = launch.rank,
                                                                 .worldSize = launch.worldSize,
                                                                 .mostMessageBytes = 9999}));
    link_ = link.get();
    processes_ =
        std::make_shared<ProcessGroup>(launch.rank, launch.worldSize, std::move(link), timeout);
    return processes_;
  }

  void TearDown() override {
    if (processes_ && !processes_->finish(absl::OkStatus()).ok()) EXPECT_OK(link_->close());
  }

 private:
  std::shared_ptr<ProcessGroup> processes_;
  Link* link_ = nullptr;
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): GoogleTest registers tests likewise.
World* const world = static_cast<World*>(testing::AddGlobalTestEnvironment(new World()));

template <bool kSharesMemory>
absl::StatusOr<Backend> create(const program::Program& program, const BackendOptions& options) {
  MW_ASSIGN_OR_RETURN(std::shared_ptr<ProcessGroup> processes, world->join(options.timeout));
  Backend backend{.transport = createProcessTransport(processes)};
  if (kSharesMemory) {
    MW_ASSIGN_OR_RETURN(backend.transport, createNearestTransport(processes, /*spin=*/false));
  }
  MW_ASSIGN_OR_RETURN(backend.devices,
                      cpu::createDevices(program, backend.transport->localRanks(), {}));
  return backend;
}

void runTestUnderMpirun(int ranks) {
  if (std::string_view(MESHWRIGHT_MPIRUN).empty()) GTEST_SKIP() << "this build has no MPI";
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  const TemporaryFolder folder;
  const std::string command =
      absl::StrCat("'" MESHWRIGHT_MPIRUN_SCRIPT "' '" MESHWRIGHT_MPIRUN "' -n ", ranks, " '",
                   std::filesystem::read_symlink("/proc/self/exe").string(),
                   "' --gtest_color=no --gtest_filter=", test.test_suite_name(), ".", test.name(),
                   " </dev/null >'", folder / "log", "' 2>&1");
  // NOLINTNEXTLINE(bugprone-command-processor): the command is the test's own.
  const int status = std::system(command.c_str());
  const std::string log = readFile(folder / "log").value();
  EXPECT_EQ(status, 0) << log;
  EXPECT_TRUE(mentions(log, {"[  PASSED  ] 1 test."}));
}

bool relaunch(int ranks) {
  if (detectLaunch().value().launcher == Launcher::kMpirun) return false;
  runTestUnderMpirun(ranks);
  return true;
}

}  // namespace

std::vector<BackendCase> launchedBackends() {
  return {{.name = "Mpi", .create = create<false>, .relaunch = relaunch},
          {.name = "SharedMemory", .create = create<true>, .relaunch = relaunch}};
}

}  // namespace meshwright
