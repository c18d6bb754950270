// Reading a launcher's variables.
#include "runtime/launch/launcher.h"

#include <map>

#include "runtime/launch/placement.h"
#include "tests/runtime/support/helpers.h"

namespace meshwright {
namespace {

using Variables = std::map<std::string, std::string>;
using testing::FieldsAre;

Variables operator+(const Variables& older, Variables newer) {
  newer.insert(older.begin(), older.end());
  return newer;
}

Environment environmentOf(const Variables& variables) {
  return [=](const std::string& name) -> std::optional<std::string> {
    return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
  };
}

Launch launchOf(const Variables& variables) {
  return detectLaunch(environmentOf(variables)).value();
}

absl::StatusOr<MeetingPlace> placeOf(const Variables& variables) {
  return findMeetingPlace(launchOf(variables), environmentOf(variables));
}

class Launchers : public testing::Test {
 protected:
  const Variables batch = {{"SLURM_JOB_ID", "4711"},
                           {"SLURM_NTASKS", "32"},
                           {"SLURM_PROCID", "0"},
                           {"SLURM_LOCALID", "0"}};
  const Variables srun =
      batch +
      Variables{{"SLURM_STEP_ID", "2"},        {"SLURM_STEP_NUM_TASKS", "16"},
                {"SLURM_STEP_NUM_NODES", "2"}, {"SLURM_STEP_NODELIST", "gpu[07-09,12],login1"},
                {"SLURM_PROCID", "11"},        {"SLURM_LOCALID", "3"}};
  const Variables mpirun = {{"OMPI_COMM_WORLD_RANK", "5"},
                            {"OMPI_COMM_WORLD_SIZE", "6"},
                            {"OMPI_COMM_WORLD_LOCAL_RANK", "2"}};
  const Variables torchrun = {{"RANK", "3"},           {"WORLD_SIZE", "4"},
                              {"LOCAL_RANK", "1"},     {"LOCAL_WORLD_SIZE", "2"},
                              {"MASTER_ADDR", "head"}, {"MASTER_PORT", "29500"}};
};

TEST_F(Launchers, TheInnermostOneCounts) {
  EXPECT_THAT(launchOf(srun), FieldsAre(Launcher::kSrun, 11, 16, 3, false, true));
  EXPECT_TRUE(launchOf(srun + Variables{{"PMIX_RANK", "11"}}).hasMpi);
  EXPECT_THAT(launchOf(srun + mpirun), FieldsAre(Launcher::kMpirun, 5, 6, 2, true, false));
  EXPECT_THAT(launchOf(srun + mpirun + torchrun),
              FieldsAre(Launcher::kTorchrun, 3, 4, 1, false, false));
  EXPECT_THAT(launchOf({{"PMI_RANK", "1"}, {"PMI_SIZE", "2"}, {"MPI_LOCALRANKID", "1"}}),
              FieldsAre(Launcher::kMpirun, 1, 2, 1, true, false));
}

TEST_F(Launchers, ScriptsAndShellsAreNoLaunch) {
  for (const Variables& variables :
       {Variables(), Variables{{"RANK", "1"}}, batch, srun + Variables{{"SLURM_PTY_PORT", "4000"}},
        srun + Variables{{"SLURM_STEP_ID", "4294967290"}}}) {
    EXPECT_THAT(launchOf(variables), FieldsAre(Launcher::kNone, 0, 1, 0, false, false));
  }
}

TEST_F(Launchers, BadVariablesAreQuoted) {
  EXPECT_TRUE(failsWith(detectLaunch(environmentOf(torchrun + Variables{{"RANK", "4"}})),
                        {"RANK is '4'", "0 to 3"}));
  EXPECT_TRUE(failsWith(detectLaunch(environmentOf({{"OMPI_COMM_WORLD_SIZE", "2"}})),
                        {"OMPI_COMM_WORLD_RANK is not set"}));
  EXPECT_TRUE(failsWith(placeOf(torchrun + Variables{{"MASTER_PORT", "http"}}), {"is 'http'"}));
  EXPECT_TRUE(failsWith(placeOf({{"RANK", "0"}, {"WORLD_SIZE", "2"}}), {"set MASTER_ADDR"}));
}

TEST_F(Launchers, RanksMeetBesideTorchrunsStore) {
  EXPECT_THAT(*placeOf(torchrun), FieldsAre("head", 29500, testing::_));
  const Variables store = torchrun + Variables{{"TORCHELASTIC_USE_AGENT_STORE", "True"}};
  EXPECT_EQ(placeOf(store)->port, 29501);
  EXPECT_EQ(placeOf(store + Variables{{"MESHWRIGHT_PORT", "7000"}})->port, 7000);
  EXPECT_EQ(placeOf(store + Variables{{"LOCAL_WORLD_SIZE", "4"}})->host, "");
}

TEST_F(Launchers, SlurmStepsMeetApartOnTheirFirstNode) {
  const MeetingPlace place = placeOf(srun).value();
  const MeetingPlace next = placeOf(srun + Variables{{"SLURM_STEP_ID", "3"}}).value();
  EXPECT_EQ(place.host, "gpu07");
  EXPECT_NE(place.port, next.port);
  EXPECT_NE(place.run, next.run);
  EXPECT_EQ(placeOf(srun + Variables{{"SLURM_STEP_NODELIST", "r[1,4]-n[10-12]"}})->host, "r1-n10");
  EXPECT_EQ(placeOf(srun + Variables{{"SLURM_STEP_NODELIST", "a-1,b-2"}})->host, "a-1");
  EXPECT_EQ(placeOf(srun + Variables{{"MASTER_ADDR", "fast0"}})->host, "fast0");
  EXPECT_EQ(placeOf(srun + Variables{{"SLURM_STEP_NUM_NODES", "1"}})->host, "");
}

TEST_F(Launchers, ARankTakesTheGpuOfItsLocalRankOrTheOneItIsShown) {
  EXPECT_EQ(chooseGpu(launchOf(srun), 8).value(), 3);
  EXPECT_EQ(chooseGpu(launchOf(srun), 1).value(), 0);
  EXPECT_EQ(chooseGpu(launchOf(mpirun + Variables{{"CUDA_VISIBLE_DEVICES", "2"}}), 1).value(), 0);
  EXPECT_TRUE(failsWith(chooseGpu(launchOf(mpirun), 1), {"3 ranks", "1 GPU"}));
  EXPECT_TRUE(failsWith(chooseGpu(launchOf(srun), 2), {"4 ranks", "2 GPUs"}));
}

}  // namespace
}  // namespace meshwright
