#include "tests/passes/scheduler/graphs.h"

namespace meshwright::pipeline {
namespace {

Policy tableOf(std::vector<std::string> rows) { return {"table", std::move(rows)}; }

std::string errorOf(const Chain& chain, int microBatches, std::vector<std::string> rows) {
  const Policy policy = tableOf(std::move(rows));
  return std::string(
      schedule(chain.tasks(policy.splitsWeights()), microBatches, policy).status().message());
}

TEST(Table, ReachesEveryTaskOfEverySchedule) {
  for (const Chain& chain : {Chain{roundRobin(3)}, Chain{roundRobin(2, 3)}, Chain{shapeV(3)},
                             Chain{.devices = roundRobin(3), .passes = 6, .merged = true}}) {
    for (const std::string& name : policyNames()) {
      const bool splits = Policy{name}.splitsWeights();
      // rowOf() numbers each W by itself, and not by its B.
      if (splits && chain.passes > 2) continue;
      const std::vector<Task> tasks = chain.tasks(splits);
      const Timeline named = scheduled(tasks, 7, {name});
      Policy policy = tableOf({});
      for (size_t d = 0; d < named.peakBytes.size(); ++d) {
        policy.table.push_back(rowOf(tasks, named, static_cast<int>(d)));
      }
      EXPECT_EQ(policy.splitsWeights(), splits);
      const Timeline copy = scheduled(tasks, 7, policy);
      for (int d = 0; const std::string& row : policy.table)
        EXPECT_EQ(rowOf(tasks, copy, d++), row);
    }
  }
}

TEST(Table, TakesMicroBatchesInAnyOrder) {
  const std::vector<Task> tasks = Chain{roundRobin(2)}.tasks(false);
  const Timeline timeline = scheduled(tasks, 2, tableOf({"f1, F0.1 B0 B1", " F0 F1\tB1 B0"}));
  EXPECT_EQ(rowOf(tasks, timeline, 0), "F1 F0 B0 B1");
  EXPECT_EQ(rowOf(tasks, timeline, 1), "F0 F1 B1 B0");
}

TEST(Table, FitsAFirstStageThatHasOnlyAWeightTask) {
  const std::vector<Task> tasks = Chain{.devices = roundRobin(2), .merged = true}.tasks(true);
  for (const char* first : {"F0 F1 B0 W0 B1 W1", "F0 F1 W0 W1", "F0 F1 B0 B1"}) {
    const Timeline timeline = scheduled(tasks, 2, tableOf({first, "F0 B0 F1 B1 W0 W1"}));
    EXPECT_EQ(rowOf(tasks, timeline, 0), "F0 F1 W0 W1");
  }
  const Timeline timeline = scheduled(tasks, 2, tableOf({"F0 F1 W0 W1", "F0 B0 F1 B1"}));
  EXPECT_EQ(rowOf(tasks, timeline, 1), "F0 B0 W0 F1 B1 W1");
}

TEST(Table, GivesAWeightTaskTheNumberOfItsBackwardTask) {
  const Chain chain{.devices = roundRobin(2), .passes = 4};
  const std::string row = "F0 B0 B0.2 B0.3 W0.3";
  EXPECT_EQ(scheduled(chain, 1, tableOf({row, row})).calls.size(), 10);
}

TEST(Table, GivesEvaluationItsForwardCalls) {
  const std::vector<Task> tasks = Chain{.devices = roundRobin(2), .passes = 1}.tasks(false);
  const Timeline timeline = scheduled(tasks, 2, tableOf({"F1 F0 B0 B1", "F0 B0 W0 F1 B1 W1"}));
  EXPECT_EQ(rowOf(tasks, timeline, 0), "F1 F0");
}

TEST(Table, NamesTheRowAndTheEntryAtFault) {
  const Chain chain{roundRobin(2)};
  const std::string good = "F0 F1 B0 B1";
  const std::string tasks =
      "for micro-batch 0, the stage's tasks are:\n  F0, which needs F0 of stage 0\n"
      "  B0, which needs F0 of stage 1";
  const std::string row = "the table's row for stage 1 ";
  EXPECT_EQ(errorOf(chain, 2, {good}),
            "the table needs a row for each stage, which is 2, and has 1");
  EXPECT_EQ(errorOf(chain, 2, {good, "F0 F1 B1"}), row + "lacks B0; " + tasks);
  EXPECT_EQ(errorOf(chain, 2, {good, "F0 F1.2"}),
            row + "has 'F1.2' as entry 2, but there is no such task; " + tasks);
  EXPECT_EQ(errorOf(chain, 2, {good, "F0 B0 F0"}),
            row + "has 'F0' as entry 3, and already as entry 1");
  EXPECT_EQ(errorOf(chain, 2, {good, "F2"}),
            row + "has 'F2' as entry 1, but the micro-batches are 0 to 1");
  EXPECT_EQ(errorOf(chain, 2, {good, good + " W0"}),
            row + "lacks W1, and a row that has any W entry needs them all; " + tasks +
                "\n  W0, which needs B0 of stage 1");
  // A row with no W is told of none, even if another row has some.
  EXPECT_EQ(errorOf(chain, 2, {good + " W0 W1", "F0 F1 B1"}), row + "lacks B0; " + tasks);
  for (const std::string word : {"F", "X0", "F-1", "F0.", ".", "F0.1.1", "F99999999999", "0F"}) {
    EXPECT_NE(errorOf(chain, 2, {good, word}).find("as entry 1, which is not F, B or W"),
              std::string::npos)
        << word;
  }
}

TEST(Table, PrintsTheCycleOfAnOrderThatCannotFinish) {
  // Stage 0 only waits for the cycle, and is no part of it.
  EXPECT_EQ(errorOf({roundRobin(3)}, 2, {"F0 F1 B0 B1", "F0 B0 F1 B1", "F0 F1 B0 B1"}),
            "the table can never finish, because its entries wait in a cycle:\n"
            "  B0 of stage 1 needs B0 of stage 2, which comes after F1 in its row\n"
            "  F1 of stage 2 needs F1 of stage 1, which comes after B0 in its row\n"
            "move one of these entries after what it needs");
  EXPECT_NE(errorOf({roundRobin(2, 2)}, 1, {"F0.2 F0 B0 B0.2", "F0 F0.2 B0 B0.2"})
                .find("  F0.2 of stage 0 needs F0 of stage 1\n"
                      "  F0 of stage 1 needs F0 of stage 0, which comes after F0.2 in its row\n"),
            std::string::npos);
}

}  // namespace
}  // namespace meshwright::pipeline
