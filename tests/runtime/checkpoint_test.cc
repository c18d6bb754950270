#include <thread>

#include "absl/strings/str_replace.h"
#include "runtime/checkpoint/load.h"
#include "runtime/checkpoint/merge.h"
#include "runtime/checkpoint/writer.h"
#include "runtime/io/safetensors.h"
#include "tests/runtime/support/helpers.h"
#include "tests/runtime/support/programs.h"

namespace meshwright {
namespace {

namespace fs = std::filesystem;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::Key;
using testing::Pointwise;

constexpr int kWeights = 2;
constexpr int kVelocity = 3;

std::vector<float> stateOf(Session& session, int tensor) {
  return valuesOf(session.readState(tensor).value());
}

// Starts with a checkpoint of two ranks after two steps.
class Checkpoint : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK(runSteps(*saved, 2).status);
    ASSERT_OK(saveCheckpoint(folder, *saved));
  }

  void edit(std::string_view file, std::string_view before, std::string_view after) {
    std::string text = readFile(fs::path(folder) / file).value();
    ASSERT_GT(absl::StrReplaceAll({{before, after}}, &text), 0) << before;
    ASSERT_OK(writeFileAtomically(fs::path(folder) / file, text));
  }

  // Also checks that a refusal changes nothing.
  absl::Status loadInto(const ProgramFile& file = regressionProgram(2)) {
    const auto session = openSession(file);
    const std::vector<float> before = stateOf(*session, kWeights);
    absl::Status status = loadCheckpoint(folder, *session);
    if (!status.ok()) {
      EXPECT_EQ(stateOf(*session, kWeights), before);
      EXPECT_EQ(session->progress(), Progress());
    }
    return status;
  }

  const TemporaryFolder root;
  const std::string folder = root / "runs/first";
  const std::string secondShard = "meshwright-save1-rank1.safetensors";
  const std::unique_ptr<Session> saved = openSession(regressionProgram(2));
};

TEST_F(Checkpoint, ResumingEqualsNotStopping) {
  const auto resumed = openSession(regressionProgram(2));
  ASSERT_OK(loadCheckpoint(folder, *resumed));
  const RunRecord record = runSteps(*resumed, 3);
  EXPECT_THAT(record.steps, ElementsAre(3, 4, 5));
  EXPECT_EQ(record.metrics, runSteps(*saved, 3).metrics);
  EXPECT_EQ(stateOf(*resumed, kWeights), stateOf(*saved, kWeights));
}

TEST_F(Checkpoint, MovesBetweenRankCountsBitForBit) {
  std::unique_ptr<Session> other;
  for (int ranks : {8, 3, 1, 4}) {
    other = openSession(regressionProgram(ranks));
    ASSERT_OK(loadCheckpoint(folder, *other));
    EXPECT_EQ(stateOf(*other, kWeights), stateOf(*saved, kWeights));
    EXPECT_EQ(stateOf(*other, kVelocity), stateOf(*saved, kVelocity));
    ASSERT_OK(saveCheckpoint(folder, *other));
  }
  ASSERT_OK(runSteps(*other, 3).status);
  EXPECT_THAT(stateOf(*other, kWeights),
              Pointwise(DoubleNear(1e-5), expectedRegression(5).weights));
}

TEST_F(Checkpoint, WritesReplicasOnceAndKeepsScalarsAndEmptyTensors) {
  ProgramFile file{parsed<program::Program>(R"(
      target { kind: CPU } world_size: 4
      meshes { axes { name: "dp" size: 2 } axes { name: "tp" size: 2 } ranks: [0, 1, 2, 3] }
      tensors { name: "fused" role: PARAMETER type: F32 initializer: STORED shape: [2, 6] layout {}
                layout { factors { size: 2 } factors { size: 3 axes: 1 blocks: [2, 1] } } }
      tensors { name: "count" role: BUFFER type: I64 initializer: STORED }
      tensors { name: "none" role: BUFFER type: F32 initializer: STORED shape: 0 layout {} }
      rank_classes { ranks: [0, 1, 2, 3] arena_bytes: 64 eval {}
                     placements { tensor: 0 } placements { tensor: 1 offset: 32 } })"),
                   {{"fused", floats({2, 6}, counting(12))},
                    {"count", tensorOf<int64_t>(program::I64, {}, {42})},
                    {"none", floats({0}, {})}}};
  ASSERT_OK(saveCheckpoint(root / "tp", *openSession(file)));
  EXPECT_THAT(filesIn(root / "tp"),
              ElementsAre("checkpoint.json", "meshwright-save1-rank0.safetensors", secondShard,
                          "meshwright-save1-rank2.safetensors"));
  const TensorSet shard = readSafetensors(root / ("tp/" + secondShard)).value();
  ASSERT_THAT(shard, ElementsAre(Key("fused")));
  EXPECT_THAT(valuesOf(shard.at("fused")), ElementsAre(2, 5, 8, 11));

  ASSERT_OK(mergeCheckpoint(root / "tp", root / "merged", false));
  const TensorSet merged = readSafetensors(root / "merged").value();
  EXPECT_EQ(valuesOf(merged.at("fused")), counting(12));
  EXPECT_THAT(valuesOf<int64_t>(merged.at("count")), ElementsAre(42));
  EXPECT_THAT(merged.at("none").shape, ElementsAre(0));
  EXPECT_OK(loadCheckpoint(root / "tp", *openSession(file)));
}

TEST_F(Checkpoint, MergesOptimizerStateOnlyOnRequest) {
  ASSERT_OK(mergeCheckpoint(folder, root / "weights", false));
  const TensorSet weights = readSafetensors(root / "weights").value();
  ASSERT_THAT(weights, ElementsAre(Key("w")));
  EXPECT_THAT(valuesOf(weights.at("w")),
              Pointwise(DoubleNear(1e-5), expectedRegression(2).weights));
  ASSERT_OK(mergeCheckpoint(folder, root / "all", true));
  EXPECT_THAT(readSafetensors(root / "all").value(), ElementsAre(Key("w"), Key("w.velocity")));
}

TEST_F(Checkpoint, SavingAgainRemovesOnlyItsOwnFiles) {
  root.write("runs/first/model.safetensors", "the user's");
  root.write("runs/first/meshwright-save1-rank0.safetensors.bak", "the user's");
  root.write("runs/first/meshwright-save2-rank7.safetensors", "from a killed save");
  ASSERT_OK(saveCheckpoint(folder, *openSession(regressionProgram(1))));
  EXPECT_THAT(filesIn(folder),
              ElementsAre("checkpoint.json", "meshwright-save1-rank0.safetensors.bak",
                          "meshwright-save3-rank0.safetensors", "model.safetensors"));
}

TEST_F(Checkpoint, ASaveThatIsHeldUpYieldsToALaterOneAndHarmsNothing) {
  RunInFolder run{.seen = FolderMark::of(folder)};
  const FolderClaim frozen = FolderClaim::take(folder, run).value();
  const Manifest manifest = readManifest(folder).value();
  root.write("runs/first/" + shardName(frozen.generation(), 0), "half of a save");
  ASSERT_OK(runSteps(*saved, 1).status);
  ASSERT_OK(saveCheckpoint(folder, *saved, 2));
  EXPECT_GT(readManifest(folder).value().generation, frozen.generation());
  const std::vector<std::string> before = filesIn(folder);
  EXPECT_THAT(before, testing::SizeIs(6));
  EXPECT_TRUE(failsWith(frozen.commit(manifest, 1, run), {"another run has saved"}));
  frozen.discard();
  EXPECT_TRUE(failsWith(FolderClaim::take(folder, run), {"another run has saved"}));
  EXPECT_EQ(filesIn(folder), before);
  EXPECT_EQ(readManifest(folder).value().steps, 3);
  EXPECT_OK(loadInto());
}

TEST_F(Checkpoint, KeepsTheLastFew) {
  for (int step = 3; step <= 5; ++step) {
    ASSERT_OK(runSteps(*saved, 1).status);
    ASSERT_OK(saveCheckpoint(folder, *saved, 3));
  }
  // Neither a second save of a step nor one that names no number pushes an older one out.
  ASSERT_OK(saveCheckpoint(folder, *saved, 3));
  ASSERT_OK(runSteps(*saved, 1).status);
  ASSERT_OK(saveCheckpoint(folder, *saved));
  EXPECT_THAT(filesIn(folder), testing::SizeIs(9));
  const auto session = openSession(regressionProgram(3));
  for (const auto& [name, step] :
       {std::pair{"/checkpoint-3.json", 3}, {"/checkpoint-4.json", 4}, {"", 6}}) {
    ASSERT_OK(loadCheckpoint(folder + name, *session));
    EXPECT_EQ(session->progress().steps, step);
    EXPECT_THAT(stateOf(*session, kWeights),
                Pointwise(DoubleNear(1e-5), expectedRegression(step).weights));
  }
  EXPECT_TRUE(
      failsWith(loadCheckpoint(folder + "/checkpoint-2.json", *session), {"checkpoint-3.json"}));
  fs::remove(folder + "/meshwright-save6-rank0.safetensors");
  EXPECT_TRUE(failsWith(loadInto(), {"damaged", "or use", "checkpoint-4.json"}));
  ASSERT_OK(saveCheckpoint(folder, *saved, 1));
  EXPECT_THAT(filesIn(folder), testing::SizeIs(3));
}

TEST_F(Checkpoint, ASaveInTheBackgroundHoldsItsOwnStepAndAppearsByItself) {
  CheckpointWriter writer(folder, *saved);
  ASSERT_OK(runSteps(*saved, 1).status);
  const std::vector<float> third = stateOf(*saved, kWeights);
  ASSERT_OK(writer.start(/*snapshots=*/true));
  ASSERT_OK(runSteps(*saved, 5).status);
  for (int tries = 0; readManifest(folder).value().steps != 3 && tries < 10000; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
  }
  const auto resumed = openSession(regressionProgram(2));
  ASSERT_OK(loadCheckpoint(folder, *resumed));
  EXPECT_EQ(stateOf(*resumed, kWeights), third);
  EXPECT_OK(writer.finish());
}

// Both ranks hold "large", of 24 MiB, and six tensors of 4 KiB.
ProgramFile replicatedProgram() {
  std::string tensors;
  std::string placements;
  for (int index = 0; index < 7; ++index) {
    absl::StrAppend(&tensors, "tensors { role: PARAMETER type: F32 layout {} initializer: UNIFORM ",
                    "draw { scale: 1 key: ", index, " } ",
                    index == 6 ? "name: 'large' shape: 6291456}"
                               : absl::StrCat("name: 's", index, "' shape: 1024}"));
    absl::StrAppend(&placements, "placements { tensor: ", index, " offset: ", 4096 * index, "}");
  }
  return {parsed<program::Program>(absl::StrCat(
      "target { kind: CPU } world_size: 2 meshes { axes { size: 2 } ranks: [0, 1] }", tensors,
      "rank_classes { ranks: [0, 1] arena_bytes: 26000000 eval {} ", placements, "}"))};
}

TEST_F(Checkpoint, ReplicasShareTheWritingAndAReaderVerifiesJustItsBlocks) {
  const auto session = openSession(replicatedProgram());
  ASSERT_OK(saveCheckpoint(root / "both", *session));
  for (const char* rank : {"0", "1"}) {
    const std::string file =
        root / absl::StrCat("both/meshwright-save1-rank", rank, ".safetensors");
    EXPECT_NEAR(fs::file_size(file), (12 << 20) + (3 << 12), 1000);
  }
  const auto other = openSession(replicatedProgram(), {.defersInitialValues = true});
  ASSERT_OK(loadCheckpoint(root / "both", *other));
  EXPECT_TRUE(asText(other->readState(6)->data) == asText(session->readState(6)->data));

  const std::string path = root / "both/meshwright-save1-rank0.safetensors";
  std::string bytes = readFile(path).value();
  bytes[6 << 20] ^= 1;
  ASSERT_OK(writeFileAtomically(path, bytes));
  const CheckpointReader reader = CheckpointReader::open(root / "both").value();
  const TensorPiece& piece = reader.pieces(*reader.find("large")).front();
  const int64_t mebibyte = 1 << 18;
  EXPECT_OK(verifyShared(piece, piece.portion.slice(0, 5 * mebibyte)));
  EXPECT_OK(verifyShared(piece, piece.portion.slice(7 * mebibyte, mebibyte)));
  EXPECT_TRUE(
      failsWith(verifyShared(piece, piece.portion.slice((6 * mebibyte) - 1000, 1)), {"'large'"}));
}

TEST_F(Checkpoint, FailedSaveKeepsTheEarlierOneAndTheSession) {
  const std::string obstacle = folder + "/meshwright-save2-rank1.safetensors";
  fs::create_directory(obstacle);
  const std::vector<std::string> before = filesIn(folder);
  ASSERT_OK(runSteps(*saved, 1).status);
  EXPECT_TRUE(failsWith(saveCheckpoint(folder, *saved), {"cannot write", obstacle}));
  EXPECT_EQ(filesIn(folder), before);
  EXPECT_EQ(readManifest(folder).value().steps, 2);
  EXPECT_OK(loadInto());
  EXPECT_OK(saveCheckpoint(root / "elsewhere", *saved));
}

TEST_F(Checkpoint, ChecksItsDestination) {
  EXPECT_OK(checkCheckpointDestination(folder));
  EXPECT_OK(checkCheckpointDestination(root / "new/deeper/"));
  EXPECT_THAT(filesIn(root.path()), ElementsAre("runs"));
  EXPECT_TRUE(failsWith(checkCheckpointDestination(root.write("file", "") + "/below"),
                        {"is not a folder"}));
  const std::string foreign = root.write("other/checkpoint.json", "{}");
  EXPECT_TRUE(failsWith(checkCheckpointDestination(root / "other"), {"will not save over"}));
  EXPECT_TRUE(failsWith(saveCheckpoint(root / "other", *saved), {"will not save over"}));
  EXPECT_EQ(readFile(foreign).value(), "{}");
}

TEST_F(Checkpoint, RefusesAlteredTruncatedAndMissingShards) {
  const std::string path = folder + "/" + secondShard;
  std::string bytes = readFile(path).value();
  bytes.back() ^= 1;
  ASSERT_OK(writeFileAtomically(path, bytes));
  EXPECT_TRUE(failsWith(loadInto(), {secondShard, "'w.velocity'", "checksum"}));
  EXPECT_TRUE(failsWith(mergeCheckpoint(folder, root / "merged", true), {"checksum"}));
  EXPECT_THAT(filesIn(root.path()), ElementsAre("runs"));
  bytes.back() ^= 1;
  ASSERT_OK(writeFileAtomically(path, bytes));
  edit(secondShard, "\"pt\"", "\"tp\"");
  EXPECT_TRUE(failsWith(loadInto(), {secondShard, "'w'", "header"}));
  fs::resize_file(path, bytes.size() - 1);
  EXPECT_TRUE(failsWith(loadInto(), {secondShard, "truncated"}));
  fs::remove(path);
  EXPECT_TRUE(failsWith(loadInto(), {secondShard, "'w'"}));
  fs::remove(fs::path(folder) / kManifestName);
  EXPECT_TRUE(failsWith(loadInto(), {"there is no checkpoint"}));
}

TEST_F(Checkpoint, RefusesBadManifests) {
  const std::array<std::string_view, 3> cases[] = {
      {R"("version":2)", R"("version":3,"new":1)", "upgrade Meshwright"},
      {R"("version":2)", R"("version":3)", "version 3 does not match its checksum"},
      {R"("step":2)", R"("step":-2)", "-2 is not a count"},
      {R"("step":2)", R"("stop":2)", "'step' not found"},
      {R"("tensors":[)", R"("tensors":[[)", "not valid JSON"},
      {R"("file":")", R"("file":"../first/)", "in the checkpoint's folder"},
      {"[[[3,5]]]", "[[[2,4]]]", "do not make up"},
      {"F32", "F64", "it does not match its checksum"},
      {R"("data_position":2)", R"("data_position":3)", "it does not match its checksum"},
      {R"("crc32c":")", R"("crc32c":"00000000)", "wrong number of checksums"},
      {"\"parameter\"", "\"input\"", "role 'input'"}};
  for (const auto& [before, after, message] : cases) {
    edit(kManifestName, before, after);
    EXPECT_TRUE(failsWith(loadInto(), {message}));
    edit(kManifestName, after, before);
  }
  EXPECT_OK(loadInto());
}

TEST_F(Checkpoint, RefusesAnotherModelOrOptimizer) {
  ProgramFile file = regressionProgram(1);
  program::Tensor& weights = *file.program.mutable_tensors(kWeights);
  program::Tensor& velocity = *file.program.mutable_tensors(kVelocity);
  velocity.set_name("w.moment");
  EXPECT_TRUE(failsWith(loadInto(file), {"optimizer's 'w.moment'", "dist-ckpt merge"}));
  velocity.set_role(program::Tensor::PARAMETER);
  EXPECT_TRUE(failsWith(loadInto(file), {"lacks 'w.moment'"}));
  // A program that does not train has no use for the optimizer's state.
  velocity.set_role(program::Tensor::OUTPUT);
  EXPECT_OK(loadInto(file));
  ProgramFile larger = regressionProgram(2);
  larger.program.mutable_tensors(kVelocity)->set_role(program::Tensor::PARAMETER);
  ASSERT_OK(saveCheckpoint(folder, *openSession(larger)));
  EXPECT_TRUE(failsWith(loadInto(file), {"the program has no 'w.velocity'"}));
  weights.set_initializer(program::Tensor::ZEROS);
  weights.add_shape(1);
  weights.add_layout();
  EXPECT_TRUE(failsWith(loadInto(file), {"its 'w' is float32 [5]", "float32 [5, 1]"}));
}

}  // namespace
}  // namespace meshwright
