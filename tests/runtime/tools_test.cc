// Runs dist-run and dist-ckpt as a user does.
#include <sys/wait.h>

#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "absl/strings/str_split.h"
#include "runtime/checkpoint/folder.h"
#include "runtime/io/safetensors.h"
#include "tests/runtime/support/helpers.h"
#include "tests/runtime/support/programs.h"

namespace meshwright {
namespace {

using Json = nlohmann::json;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::Pointwise;

class Tools : public testing::Test {
 protected:
  void SetUp() override {
    store("program", regressionProgram(2));
    ASSERT_OK(writeSafetensors(folder / "data", regressionData()));
  }

  void store(std::string_view name, const ProgramFile& file) {
    ASSERT_OK(writeProgramFile(folder / name, file.program, file.weights));
  }

  // Runs a shell command in the folder, and keeps what it prints.
  int run(std::string_view command) {
    const std::string line =
        absl::StrCat("cd '", folder.path().string(), "' && PATH='" MESHWRIGHT_TOOLS "':$PATH && { ",
                     command, "; } >'", logs / "out", "' 2>'", logs / "errors", "'");
    // NOLINTNEXTLINE(bugprone-command-processor): the commands are the tests' own.
    const int status = std::system(line.c_str());
    output = readFile(logs / "out").value();
    errors = readFile(logs / "errors").value();
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  // It must fail, and leave no file.
  void expectRefusal(std::string_view command, std::initializer_list<std::string_view> phrases) {
    const std::vector<std::string> before = filesIn(folder.path());
    EXPECT_EQ(run(command), 1) << command;
    EXPECT_TRUE(mentions(errors, phrases));
    EXPECT_EQ(filesIn(folder.path()), before) << command;
  }

  std::vector<double> column(std::string_view file, const char* key) {
    std::vector<double> values;
    const std::string text = readFile(folder / file).value();
    for (std::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
      values.push_back(Json::parse(line).at(key));
    }
    return values;
  }

  std::vector<float> tensor(std::string_view file, const char* name) {
    return valuesOf(readSafetensors(folder / file).value().at(name));
  }

  const TemporaryFolder folder;
  const TemporaryFolder logs;
  std::string output;
  std::string errors;
};

TEST_F(Tools, TrainsSavesResumesAndMerges) {
  const RegressionResult expected = expectedRegression(7);
  store("wider", regressionProgram(4));
  ASSERT_EQ(run("dist-run program --data data --steps 4 --save ckpt --metrics first"), 0) << errors;
  EXPECT_TRUE(mentions(errors, {"step 4/4  loss "}));
  ASSERT_EQ(run("dist-run wider --data=data --steps=3 --load ckpt --save ckpt --metrics second "
                "--outputs outputs --threads 2 && dist-ckpt merge ckpt -o merged"),
            0)
      << errors;
  EXPECT_THAT(column("second", "step"), ElementsAre(5, 6, 7));
  EXPECT_THAT(column("second", "step_ms"), testing::Each(testing::Gt(0)));
  std::vector<double> losses = column("first", "loss");
  for (double loss : column("second", "loss")) losses.push_back(loss);
  EXPECT_THAT(losses, Pointwise(DoubleNear(1e-4), expected.losses));
  EXPECT_THAT(tensor("merged", "w"), Pointwise(DoubleNear(1e-5), expected.weights));
  EXPECT_THAT(tensor("outputs", "prediction"),
              Pointwise(DoubleNear(1e-5), expected.lastPrediction));

  ASSERT_EQ(run("dist-ckpt show ckpt"), 0);
  EXPECT_TRUE(mentions(output, {"step 7", "w.velocity  optimizer_state  float32 [5]",
                                "key=w global_shape=[5] local_shape=[2] global_offset=[2] file="}));
}

TEST_F(Tools, EvaluatesWithWeightsFromAFile) {
  ASSERT_OK(writeSafetensors(folder / "zeros", {{"w", floats({5}, std::vector<float>(5))}}));
  ASSERT_EQ(run("dist-run program --data data --load zeros --eval --steps 2 --outputs outputs"), 0);
  EXPECT_EQ(tensor("outputs", "prediction"), std::vector<float>(6));
}

TEST_F(Tools, WritesALossThatIsNotFinite) {
  ASSERT_OK(writeSafetensors(folder / "nans", {{"w", floats({5}, std::vector<float>(5, NAN))}}));
  ASSERT_EQ(run("dist-run program --data data --load nans --metrics /dev/stdout && echo done"), 0);
  EXPECT_TRUE(mentions(output, {R"({"step": 1, "loss": NaN, "lr": 0.03125, "step_ms": )"}));
}

TEST_F(Tools, TracesEachRank) {
  ASSERT_EQ(run("dist-run program --data data --steps 2 --trace trace"), 0);
  std::map<std::pair<int, std::string>, int> counts;
  const Json trace = Json::parse(readFile(folder / "trace").value());
  for (const Json& event : trace.at("traceEvents")) {
    if (event.at("ph") == "X") ++counts[{event.at("tid"), event.at("name")}];
  }
  for (int rank : {0, 1}) {
    for (const char* name : {"forward", "update", "descend", "matmul TN 5x1x3", "start all-gather",
                             "wait all-reduce"}) {
      EXPECT_EQ((counts[{rank, name}]), 2) << name;
    }
  }
}

TEST_F(Tools, TracesTaskCallsAndTransfers) {
  store("echo", echoProgram(3, 1));
  ASSERT_OK(writeSafetensors(folder / "x", {{"x", floats({3}, counting(3))}}));
  ASSERT_EQ(run("dist-run echo --data x --steps 2 --trace trace"), 0) << errors;
  using Span = std::pair<int64_t, int64_t>;  // In nanoseconds.
  std::map<int, std::string> trackNames;
  std::map<std::string, std::vector<Span>> spans;  // By track and name.
  std::map<int, int64_t> freeFrom;
  const Json trace = Json::parse(readFile(folder / "trace").value());
  for (const Json& event : trace.at("traceEvents")) {
    if (event.at("name") == "thread_name") trackNames[event.at("tid")] = event["args"]["name"];
    if (event.at("ph") != "X") continue;
    const int64_t begin = std::llround(1000 * event.at("ts").get<double>());
    const int64_t end = begin + std::llround(1000 * event.at("dur").get<double>());
    const std::string name = event.at("name");
    spans[trackNames.at(event.at("tid")) + ": " + name].emplace_back(begin, end);
    // A viewer drops slices that overlap without nesting.
    if (event.at("cat") == "task" || event.at("cat") == "transfer") {
      EXPECT_GE(begin, std::exchange(freeFrom[event.at("tid")], end)) << name;
    }
  }
  EXPECT_THAT(spans["rank 0: out #2"], testing::SizeIs(2));
  EXPECT_EQ(spans["rank 0: out #0"].at(0), spans["rank 0: start send/receive"].at(0));
  for (int step : {0, 1}) {
    EXPECT_EQ(
        spans["rank 0 transfers: send/receive to rank 1 #1"].at(step),
        Span(spans["rank 0: out #1"].at(step).first, spans["rank 0: turn #1"].at(step).second));
    EXPECT_EQ(
        spans["rank 1 transfers: send/receive to rank 0 #2"].at(step),
        Span(spans["rank 1: back #2"].at(step).first, spans["rank 1: finish #2"].at(step).second));
  }
  // For each rank its own track, and one for each of the three transfers that overlap.
  EXPECT_THAT(trackNames, testing::SizeIs(8));
}

TEST_F(Tools, FailedStepKeepsOnlyWhatCameBefore) {
  store("lookup", lookupProgram());
  std::vector<int32_t> ids(24);
  ids[21] = -3;
  ASSERT_OK(writeSafetensors(folder / "ids", {{"ids", tensorOf(program::I32, {24}, ids)}}));
  EXPECT_EQ(run("dist-run lookup --data ids --steps 9 --save ckpt --save-every 2 --metrics metrics "
                "--outputs outputs"),
            1);
  EXPECT_TRUE(mentions(errors, {"dist-run: error: step 6", "index -3"}));
  EXPECT_THAT(column("metrics", "step"), ElementsAre(1, 2, 3, 4, 5));
  EXPECT_EQ(readManifest(folder / "ckpt").value().steps, 4);
  EXPECT_FALSE(std::filesystem::exists(folder / "outputs"));
  expectRefusal("dist-run lookup --data ids --load ckpt --steps 2 --save new", {"step 6"});
}

TEST_F(Tools, TerminationEndsTheRunWithWholeLines) {
  EXPECT_EQ(run("dist-run program --data data --steps 1000000000 --metrics metrics & "
                "while [ ! -s metrics ] && kill -0 $!; do sleep 0.01; done; kill $!; wait $!"),
            1);
  EXPECT_TRUE(mentions(
      errors, {absl::StrCat("interrupted after step ", column("metrics", "step").size(), "\n")}));
}

TEST_F(Tools, RefusesBadRequestsBeforeTheFirstStep) {
  const std::string good = "dist-run program --data data --metrics metrics ";
  expectRefusal("dist-run", {"expected one program"});
  expectRefusal("dist-run data", {"'data' is not a Meshwright program"});
  expectRefusal("dist-run program", {"--data FILE is needed", "'x', 'y'"});
  expectRefusal("dist-run program --data absent", {"cannot read 'absent'"});
  expectRefusal(good + "--step 3", {"did you mean '--steps'"});
  expectRefusal(good + "--steps -1", {"--steps is '-1'"});
  expectRefusal(good + "--steps --eval", {"--steps needs a value"});
  expectRefusal(good + "--timeout nan", {"--timeout is 'nan'"});
  expectRefusal(good + "--save-every 2", {"add --save"});
  expectRefusal(good + "--outputs absent/file", {"--outputs", "does not exist"});
  expectRefusal(good + "--outputs ./data", {"--outputs and --data"});
  expectRefusal(good + "--trace metrics", {"--trace and --metrics"});
  expectRefusal(good + "--save data", {"is not a folder"});
  expectRefusal(good + "--load data", {"in 'data', the parameter 'w' is missing"});
  expectRefusal(good + "--load .", {"there is no checkpoint"});
  expectRefusal("dist-ckpt merge .", {"add -o"});
  expectRefusal("dist-ckpt list .", {"got 'list'"});
  ASSERT_EQ(run("dist-run program --steps 0 --save ckpt"), 0) << errors;
  expectRefusal("dist-ckpt merge ckpt -o ckpt/checkpoint.json", {"part of the checkpoint"});
}

TEST_F(Tools, ShowHelpAndVersion) {
  for (const std::string tool : {"dist-run", "dist-ckpt"}) {
    EXPECT_EQ(run(absl::StrCat(tool, " --help && ", tool, " --version")), 0);
    EXPECT_TRUE(mentions(output, {"Usage: " + tool, "(Meshwright) " MESHWRIGHT_VERSION}));
  }
}

}  // namespace
}  // namespace meshwright
