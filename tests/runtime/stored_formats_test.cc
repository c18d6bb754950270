// Files that earlier releases wrote must keep opening. Add files here, and never write these again.
#include "runtime/checkpoint/load.h"
#include "tests/runtime/support/helpers.h"
#include "tests/runtime/support/programs.h"

namespace meshwright {
namespace {

using testing::ElementsAre;

// Two ranks compute y = x * w, with w = [[1, 2], [3, 4], [5, 6]] and its rows split. The program
// has no kernels, so it runs on any processor.
std::unique_ptr<Session> openVersion1() {
  return openSession(readProgramFile(storedFile("v1/program")).value());
}

std::vector<float> multiply(Session& session, const std::vector<float>& x) {
  EXPECT_OK(runSteps(session, 1, {{"x", floats({1, 3}, x)}}).status);
  return valuesOf(session.readOutputs().value().at("y"));
}

TEST(StoredFormats, ProgramVersion1Runs) {
  EXPECT_THAT(multiply(*openVersion1(), {1, 10, 100}), ElementsAre(531, 642));
}

// It holds w = [[0, 1], [2, 3], [4, 5]] after 3 steps.
TEST(StoredFormats, CheckpointVersion1Loads) {
  const auto session = openVersion1();
  ASSERT_OK(loadCheckpoint(storedFile("v1/checkpoint"), *session));
  EXPECT_EQ(session->progress(), (Progress{3, 3}));
  EXPECT_THAT(multiply(*session, {1, 10, 100}), ElementsAre(420, 531));
}

// A bfloat16 "w" of [2, 3] with a flat master, and a flat "b", on two ranks.
TEST(StoredFormats, ProgramAndCheckpointVersion2Load) {
  const auto session = openSession(readProgramFile(storedFile("v2/program")).value());
  EXPECT_THAT(valuesOf(session->readState(1).value()), ElementsAre(1, 2, 3, 4, 5, 257));
  ASSERT_OK(loadCheckpoint(storedFile("v2/checkpoint"), *session));
  EXPECT_EQ(session->progress(), (Progress{2, 2}));
  EXPECT_THAT(valuesOf<uint16_t>(session->readState(0).value()),
              ElementsAre(0xbf80, 0xc000, 0xc040, 0xc080, 0xc0a0, 0xc380));
  EXPECT_THAT(valuesOf(session->readState(1).value()), ElementsAre(-1, -2, -3, -4, -5, -257));
  EXPECT_THAT(valuesOf(session->readState(2).value()), ElementsAre(-7, -8, -9));
}

}  // namespace
}  // namespace meshwright
