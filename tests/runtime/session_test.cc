#include <thread>

#include "tests/runtime/support/backends.h"
#include "tests/runtime/support/helpers.h"
#include "tests/runtime/support/programs.h"

namespace meshwright {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::Key;
using testing::Pointwise;

class SessionConformance : public BackendTest {
 protected:
  std::unique_ptr<Session> open(ProgramFile file, const BackendOptions& options = {}) {
    return openSession(std::move(file), {.backend = options, .createBackend = GetParam().create});
  }
};

TensorSet ids(const std::vector<int64_t>& values) {
  return {{"ids", tensorOf(program::I64, {std::ssize(values)}, values)}};
}

std::vector<float> weightsOf(Session& session) {
  return valuesOf(session.readWeights().value().at("w"));
}

TEST_P(SessionConformance, TrainsAlikeOnAnyNumberOfRanks) {
  const RegressionResult expected = expectedRegression(20);
  for (int ranks : {1, 2, 4, 8}) {
    SCOPED_TRACE(ranks);
    const auto session = open(regressionProgram(ranks));
    const RunRecord record = runSteps(*session, 20);
    ASSERT_OK(record.status);
    EXPECT_THAT(record.metrics.at("loss"), Pointwise(DoubleNear(1e-4), expected.losses));
    EXPECT_THAT(record.metrics.at("lr"), Each(0.03125));
    EXPECT_THAT(weightsOf(*session), Pointwise(DoubleNear(1e-5), expected.weights));
    EXPECT_THAT(valuesOf(session->readOutputs().value().at("prediction")),
                Pointwise(DoubleNear(1e-5), expected.lastPrediction));
  }
}

TEST_P(SessionConformance, CarriesTransfersFromOneTaskCallToALaterOne) {
  for (const auto& [microBatches, lead] : {std::pair{1, 0}, {3000, 3}, {3000, 3000}}) {
    const auto session = open(echoProgram(microBatches, lead));
    const TensorSet data = {{"x", floats({2, microBatches}, counting(size_t{2} * microBatches))}};
    ASSERT_OK(runSteps(*session, 2, data, StepKind::kEval).status);
    std::vector<float> expected = counting(microBatches);
    for (float& value : expected) value += microBatches;
    EXPECT_EQ(valuesOf(session->readOutputs().value().at("y")), expected);
  }
}

TEST_P(SessionConformance, SeveralRunsEqualOneBitForBit) {
  const auto whole = open(regressionProgram(3));
  const auto split = open(regressionProgram(3));
  ASSERT_OK(runSteps(*whole, 5).status);
  EXPECT_THAT(runSteps(*split, 2).steps, ElementsAre(1, 2));
  EXPECT_THAT(runSteps(*split, 0).steps, ElementsAre());
  EXPECT_THAT(runSteps(*split, 3).steps, ElementsAre(3, 4, 5));
  EXPECT_EQ(weightsOf(*split), weightsOf(*whole));
  EXPECT_EQ(split->progress(), (Progress{5, 5}));
}

TEST_P(SessionConformance, EvalLeavesStateAndProgress) {
  const auto session = open(regressionProgram(2));
  ASSERT_OK(runSteps(*session, 2).status);
  const std::vector<float> before = weightsOf(*session);
  const RunRecord record = runSteps(*session, 2, regressionData(), StepKind::kEval);
  ASSERT_THAT(record.metrics, ElementsAre(Key("loss")));
  EXPECT_NEAR(record.metrics.at("loss")[0], expectedRegression(3).losses[2], 1e-4);
  EXPECT_EQ(weightsOf(*session), before);
  EXPECT_EQ(session->progress(), (Progress{2, 2}));
}

// Both ranks are one class, with a table of constants. Each micro-batch has its own slot, and its
// transfer is waited for in a later call.
TEST_P(SessionConformance, ResolvesSlotsTablesAndTransfersAcrossCalls) {
  const auto session = open({withTestKernels(parsed<program::Program>(R"(
      world_size: 2
      meshes { axes { name: "a" size: 2 } ranks: [0, 1] }
      group_sets { groups { ranks: [0, 1] } }
      tensors { name: "out" role: OUTPUT type: U8 shape: 4 layout {} }
      rank_classes {
        ranks: [1, 0] arena_bytes: 64
        placements { tensor: 0 offset: 32 }
        constants { offset: 8 data: ["AB", "ab"] }
        tasks { instructions { start { kind: ALL_GATHER type: U8 counts: [1, 1] transfer: 7
            source { slot: 1 offset: 8 bytes: 1 } destination { slot: 2 bytes: 2 } } } }
        tasks { instructions { wait { transfer: 7 } }
                instructions { copy { source { slot: 1 bytes: 2 }
                                      destination { slot: 2 offset: 32 bytes: 2 } } } }
        eval { calls { task: 0 micro_batch: 0 slots: [0, 16] }
               calls { task: 0 micro_batch: 1 slots: [1, 24] }
               calls { task: 1 micro_batch: 1 slots: [24, 2] }
               calls { task: 1 micro_batch: 0 slots: [16, 0] } }
      })"))});
  ASSERT_OK(runSteps(*session, 3, {}).status);
  EXPECT_THAT(valuesOf<char>(session->readOutputs().value().at("out")),
              ElementsAre('a', 'A', 'b', 'B'));
}

TEST_P(SessionConformance, BadIndexFailsItsStepAndTheSession) {
  const auto session = open(lookupProgram(2));
  const RunRecord record = runSteps(*session, 50, ids({0, 1, 2, 3, 9, 9, 9, 9, 4, 5, 6, 77}));
  EXPECT_TRUE(failsWith(record.status, {"step 3", "rank 1", "index 77", "input 'ids'",
                                        "the 10 rows of 'table'", "model.py:12", "less than 10"}));
  EXPECT_THAT(record.steps, ElementsAre(1, 2));
  EXPECT_EQ(session->readOutputs().status(), record.status);
  EXPECT_EQ(runSteps(*session, 1, ids({0, 0, 0, 0})).status, record.status);
}

TEST_P(SessionConformance, TimeoutNamesTheSlowRank) {
  const auto session = open(lookupProgram(1200), {.timeout = kShortTimeout});
  EXPECT_TRUE(
      failsWith(runSteps(*session, 2, ids({0, 1, 2, 3})).status,
                {"rank 1 has stalled in ", "step 1", "for it in the all-reduce at model.py:40"}));
}

TEST_P(SessionConformance, ObserverStopsAllRanks) {
  const auto session = open(regressionProgram(4));
  const Dataset data = Dataset::bind(session->program(), regressionData()).value();
  int64_t last = 0;
  const auto observer = [&](const StepReport& report) {
    last = report.step;
    return last < 30 ? absl::OkStatus() : absl::CancelledError("enough");
  };
  EXPECT_EQ(session->run(StepKind::kTrain, 1'000'000'000, data, observer),
            absl::CancelledError("enough"));
  EXPECT_EQ(last, 30);
}

INSTANTIATE_FOR_ALL_BACKENDS(SessionConformance);

TEST(Session, AnotherThreadAbortsARun) {
  const auto session = openSession(regressionProgram(2));
  const std::jthread stopper([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    session->abort(absl::CancelledError("stop"));
  });
  EXPECT_TRUE(failsWith(runSteps(*session, 1'000'000'000).status, {"stop"}));
}

TEST(Session, ReportsInOrderWhenRanksDrift) {
  // The ranks never meet, and each owns a metric. Rank 1 is slow.
  constexpr std::string_view kRest = R"(arena_bytes: 4 eval { calls {} }
      tasks { instructions { launch { operands { bytes: 4 } } } )";
  const auto session = openSession({withTestKernels(parsed<program::Program>(absl::StrCat(
      R"(world_size: 2 meshes { ranks: 0 } meshes { ranks: 1 }
         kernels { symbol: "increment" work_items: 1 } kernels { symbol: "dawdle" work_items: 1 }
         tensors { name: "fast" role: METRIC type: F32 mesh: 0 }
         tensors { name: "slow" role: METRIC type: F32 mesh: 1 })",
      "rank_classes { ranks: 0 placements { tensor: 0 } ", kRest, "} }",
      "rank_classes { ranks: 1 placements { tensor: 1 } ", kRest,
      "instructions { launch { kernel: 1 } } } }")))});
  const RunRecord record = runSteps(*session, 40, {});
  ASSERT_EQ(record.steps.size(), 40);
  for (int step = 1; step <= 40; ++step) {
    EXPECT_EQ(record.steps[step - 1], step);
    EXPECT_EQ(record.metrics.at("fast")[step - 1], step);
    EXPECT_EQ(record.metrics.at("slow")[step - 1], step);
  }
}

TEST(Session, SetsWeightsOrChangesNothing) {
  const auto session = openSession(regressionProgram(2));
  const HostTensor good = floats({5}, counting(5));
  EXPECT_THAT(session->setWeights({{"w", good}, {"extra", good}}).value(), ElementsAre("extra"));
  EXPECT_TRUE(failsWith(session->setWeights({{"model.w", good}}), {"'w' is missing", "'model.w'"}));
  EXPECT_TRUE(
      failsWith(session->setWeights({{"w", floats({4}, counting(4))}}), {"'w'", "[4]", "[5]"}));
  EXPECT_TRUE(failsWith(session->setWeights({{"w", floats({5}, counting(4))}}), {"16 bytes"}));
  EXPECT_TRUE(
      failsWith(session->setWeights({{"w", tensorOf(program::F64, {5}, std::vector<double>(5))}}),
                {"'w' is float64", "convert it to float32"}));
  EXPECT_TRUE(failsWith(session->setState({{0, {}}}), {"not part of the program's state"}));
  EXPECT_TRUE(failsWith(session->setState({{2, {}}}), {"do not make up"}));
  EXPECT_EQ(weightsOf(*session), counting(5));

  const std::vector<uint16_t> halves = {0x3c00, 0xc000, 0x3800, 0, 0x7bff};
  ASSERT_OK(session->setWeights({{"w", tensorOf(program::F16, {5}, halves)}}));
  EXPECT_THAT(weightsOf(*session), ElementsAre(1, -2, 0.5, 0, 65504));
}

TEST(Session, NeedsWeightsThatAreNotStored) {
  ProgramFile file = regressionProgram(1);
  const TensorSet weights = std::exchange(file.weights, {});
  EXPECT_TRUE(failsWith(Session::create(file), {"stored value of 'w'"}));
  file.program.mutable_tensors(2)->set_initializer(program::Tensor::NONE);
  const auto session = openSession(file);
  EXPECT_TRUE(failsWith(runSteps(*session, 1).status, {"no value for 'w'", "--load"}));
  EXPECT_TRUE(failsWith(session->readOutputs(), {"before the first step"}));
  ASSERT_OK(session->setWeights(weights));
  EXPECT_OK(runSteps(*session, 1).status);
}

TEST(Session, RefusesWhatThisMachineCannotRun) {
  const auto creating = [](const std::function<void(program::Program&)>& change) {
    ProgramFile file = regressionProgram(1);
    change(file.program);
    return Session::create(file).status();
  };
  using P = program::Program;
  EXPECT_TRUE(
      failsWith(creating([](P& p) { p.mutable_rank_classes(0)->set_arena_bytes(1ULL << 47); }),
                {"needs 128.0 TiB of memory"}));
  EXPECT_TRUE(failsWith(creating([](P& p) { p.mutable_target()->set_triple("riscv64-linux"); }),
                        {"riscv64-linux", "compile it again"}));
  EXPECT_TRUE(failsWith(createBackend(parsed<P>("world_size: 2 target { kind: CUDA }"), {}),
                        {"2 ranks needs a process for each"}));
  EXPECT_TRUE(failsWith(creating([](P& p) { p.set_kernel_image("junk"); }), {"cannot load"}));
  EXPECT_TRUE(
      failsWith(creating([](P& p) { p.mutable_kernels(0)->set_symbol("absent"); }), {"'absent'"}));
#if defined(__x86_64__)
  // No processor has both.
  EXPECT_TRUE(failsWith(creating([](P& p) {
                          p.mutable_target()->add_features("xop");
                          p.mutable_target()->add_features("+avx512f");
                        }),
                        {"this one lacks"}));
#endif
}

}  // namespace
}  // namespace meshwright
