#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "runtime/validation/validate.h"
#include "tests/runtime/support/helpers.h"
#include "tests/runtime/support/programs.h"

namespace meshwright {
namespace {

constexpr std::string_view kValid = R"(
  target { kind: CPU } world_size: 2
  meshes { axes { name: "dp" size: 2 } ranks: [1, 0] }
  group_sets { groups { ranks: [0, 1] } }
  group_sets { groups { ranks: [ 1, 0 ] } }
  kernels { symbol: "k" work_items: 1 }
  locations: "model.mlir:1:1"
  tensors { name: "w" role: PARAMETER type: F32 initializer: ZEROS mesh: 0 shape: 5
            layout { factors { size: 5 axes: 0 blocks: [3, 2] } } }
  tensors { name: "loss" role: METRIC type: F64 }
  rank_classes {
    ranks: 0 arena_bytes: 256
    placements { tensor: 0 offset: 248 } placements { tensor: 1 offset: 8 }
    constants { offset: 250 data: "abc" }
    index_checks { offset: 16 }
    tasks { name: "main"
      instructions { launch { kernel: 0 operands { slot: 1 offset: 4 bytes: 60 } } }
      instructions { matmul { type: F32 batch: 2 m: 2 n: 3 k: 4
        lhs { data { bytes: 64 } row_stride: 4 column_stride: 1 batch_strides: 8 }
        rhs { data { offset: 64 bytes: 48 } row_stride: 1 column_stride: 4 batch_strides: 0 }
        result { data { offset: 128 bytes: 48 } row_stride: 3 column_stride: 1 batch_strides: 6 } } }
      instructions { copy { source { bytes: 7 } destination { offset: 9 bytes: 7 } } }
      instructions { start { group_set: 0 kind: ALL_TO_ALL type: I16 counts: [1, 2, 3, 4] transfer: 1
        source { offset: 32 bytes: 6 } destination { offset: 40 bytes: 8 } } }
      instructions { wait { transfer: 1 } }
      instructions { convolution { kind: FORWARD type: F32 batch: 1 groups: 2 inputs: 1 outputs: 1
        dims { x_size: 5 w_size: 2 y_size: 3 stride: 2 dilation: 1
               padding_before: 1 padding_after: 1 }
        x { bytes: 40 } w { offset: 44 bytes: 16 } y { offset: 72 bytes: 24 } } }
      instructions { attention { batch: 3 queries: 2 keys: 5 features: 1 value_features: 2
        matrices { role: QUERY type: F32 data { bytes: 8 } row_stride: 1 column_stride: 2
                   batch_strides: 0 }
        matrices { role: KEY type: BF16 data { offset: 18 bytes: 30 } row_stride: 1 column_stride: 1
                   batch_strides: 5 }
        matrices { role: VALUE type: F16 data { bytes: 20 } row_stride: 1 column_stride: 5
                   batch_strides: 0 }
        matrices { role: OUTPUT data { offset: 132 bytes: 48 } type: F32 row_stride: 6
                   column_stride: 1 batch_strides: 2 } } }
    }
    train { calls { task: 0 slots: 192 } }
  }
  rank_classes {
    ranks: 1 arena_bytes: 128
    placements { tensor: 0 offset: 100 } placements { tensor: 1 }
    tasks {
      instructions { start { kind: ALL_TO_ALL type: I16 counts: [1,2,3,4] transfer: 2
        source { bytes: 14 } destination { offset: 16 bytes: 12 } } }
      instructions { wait { transfer: 2 } }
    }
    train { calls { micro_batch: 0 } }
  })";

TEST(Validation, AcceptsAProgramThatFitsExactly) {
  EXPECT_OK(validateProgram(parsed<program::Program>(kValid)));
}

struct Damage {
  std::string_view before;
  std::string_view after;
  std::string_view message;
};

constexpr Damage kDamages[] = {
    {"queries: 2", "queries: 0", "attention cannot have the sizes [3, 0, 5, 1, 2]"},
    {"keys: 5", "keys: 6", "KEY has 30 bytes, too few for 16"},
    {"role: VALUE", "role: KEY", "repeated or out of order"},
    {"role: OUTPUT data", "role: KEY_GRADIENT data", "neither those of attention"},
    {"KEY type: BF16", "KEY type: I16", "KEY has the type 4"},
    {"offset: 18 bytes: 30", "offset: 19 bytes: 30", "not a multiple of 2"},
    {"batch_strides: 2 }", "batch_strides: 1 }", "OUTPUT cannot have the strides"},
    {"batch_strides: 5 }", "}", "0 strides for 1"},
    {"value_features: 2", "value_features: 2 kernels: 0", "none on the CPU"},
    {"kind: CPU", "kind: 9", "target 9"},
    {"world_size: 2", "world_size: 0", "0 ranks"},
    {"world_size: 2", "world_size: 3", "rank 2 is in no class"},
    {"ranks: [1, 0]", "ranks: [1, 1]", "mesh 0: rank 1 appears twice"},
    {"\"dp\" size: 2", "\"dp\" size: 3", "axes are [3]"},
    {"ranks: [0, 1]", "ranks: [0, 2]", "group set 0: rank 2"},
    {"ranks: [0, 1]", "ranks: [1]", "counts are"},
    {"work_items: 1", "work_items: -1", "kernel 'k'"},
    {"role: PARAMETER", "role: 99", "tensor 'w': its role 99"},
    {"initializer: ZEROS", "initializer: 99", "initializer 99"},
    {"initializer: ZEROS", "initializer: FILLED", "an element of 0 bytes"},
    {"F32 initializer: ZEROS", "I32 initializer: NORMAL", "cannot be drawn"},
    {"type: F64", "type: 99", "type 99"},
    {"type: F64", "type: I64", "float scalar"},
    {"\"loss\" role: METRIC", "\"w\" role: BUFFER", "two tensors are named 'w'"},
    {"mesh: 0", "mesh: -1", "mesh -1"},
    {"shape: 5", "shape: [5, 1]", "1 layouts for 2"},
    {"shape: 5", "shape: 6", "has the factors [5]"},
    {"shape: 5", "shape: 9000000000000000000", "impossible"},
    {"axes: 0", "axes: 1", "mesh axis 1"},
    {"axes: 0", "axes: [0, 0]", "split twice"},
    {"blocks: [3, 2]", "blocks: [3, 1]", "blocks [3, 1]"},
    {"blocks: [3, 2]", "blocks: [6, -1]", "blocks [6, -1]"},
    {"blocks: [3, 2]", "blocks: [5]", "blocks [5]"},
    {"ranks: 1 arena", "ranks: 0 arena", "rank class 1: rank 0 appears twice"},
    {"arena_bytes: 256", "arena_bytes: 18446744073709551615", "the limit is"},
    {"offset: 248", "offset: 252", "tensor 'w': 8 bytes at offset 252"},
    {"offset: 248", "offset: 18446744073709551612", "do not fit"},
    {"offset: 100", "offset: 101", "not a multiple of 4"},
    {"placements { tensor: 1 }", "", "has no place"},
    {"placements { tensor: 1 }", "placements { tensor: 0 }", "placed twice"},
    {"placements { tensor: 1 }", "placements { tensor: 2 }", "tensor 2"},
    {"data: \"abc\"", "data: \"abcdefg\"", "a constant: 7 bytes"},
    {"data: \"abc\"", "", "0 entries"},
    {"index_checks { offset: 16", "index_checks { offset: 248", "an index check"},
    {"kernel: 0", "kernel: 1", "instruction 0 of task 'main' at model.mlir:1:1: kernel 1"},
    {"slot: 1", "slot: 2", "slot 2"},
    {"slots: 192", "slots: 193", "60 bytes at offset 197"},
    {"slots: 192", "slots: 18446744073709551612", "a slot"},
    {"task: 0", "task: 1", "task 1"},
    {"kind: CPU", "kind: CUDA", "1 blocks of 0 threads"},
    {"m: 2", "m: 2 bias { bytes: 12 }", "only on CUDA"},
    {"m: 2", "m: 2 activation: RELU", "only on CUDA"},
    {"m: 2", "m: 2 fallback_kernel: 0", "only on CUDA"},
    {"m: 2", "m: 0", "sizes [2, 0, 3, 4]"},
    {"batch_strides: 8", "batch_strides: 9", "lhs has 64 bytes, too few for 17"},
    {"batch_strides: 8", "batch_strides: 281474976710656", "too few"},
    {"batch_strides: 8", "batch_strides: -8", "[-8] for the batch"},
    {"batch_strides: 8", "", "0 strides"},
    {"batch_strides: 6", "batch_strides: 0", "result cannot have the strides 3 and 1, and [0]"},
    {"batch_strides: 6", "batch_strides: 5", "result cannot have the strides 3 and 1, and [5]"},
    {"row_stride: 4", "row_stride: 3", "lhs is 2 by 4 with the strides 3 and 1"},
    {"row_stride: 3 column_stride: 1", "row_stride: 1 column_stride: 2", "result is 2 by 3"},
    {"offset: 64", "offset: 66", "not a multiple of 4"},
    {"kind: FORWARD", "kind: 7", "convolution of kind 7"},
    {"groups: 2", "groups: 0", "0 groups"},
    {"y_size: 3", "y_size: 4", "cannot find 4 windows of 2 in 5 elements"},
    {"dilation: 1", "dilation: 9223372036854775807", "cannot find 3 windows"},
    {"padding_before: 1", "padding_before: -1", "the paddings -1 and 1"},
    {"outputs: 1", "outputs: 2", "its w has 16 bytes"},
    {"offset: 72", "offset: 74", "not a multiple of 4"},
    {"source { bytes: 7 }", "source { bytes: 8 }", "copies 8 bytes into 7"},
    {"instructions { wait { transfer: 2 } }", "instructions {}", "kind is unknown"},
    {"group_set: 0", "group_set: 2", "group set 2"},
    {"group_set: 0", "reduction: 9", "reduction 9"},
    {"[1, 2, 3, 4]", "[1, 2, 3]", "4 lengths"},
    {"[1, 2, 3, 4]", "[1, 2, 3, -4]", "4 lengths"},
    {"[1, 2, 3, 4]", "[1, 3, 3, 4]", "source has 6 bytes"},
    {"[1, 2, 3, 4]", "[1, 2, 4, 4]", "destination has 8 bytes"},
    {"offset: 40", "offset: 36", "overlap"},
    {"[1, 2, 3, 4]", "[1, 2, 3, 5]", "differs in kind, type, reduction or counts"},
    {"[1, 2, 3, 4]", "[1, 2, 3, 5]", "[1, 2, 3, 5] against SUM"},
    {"wait { transfer: 2 }", "wait { transfer: 3 }", "rank 1 waits for transfer 3"},
    {"instructions { wait { transfer: 2 } }", "", "never waits for the all-to-all"},
    {"calls { micro_batch: 0 }", "", "rank 1 has no more transfers"},
    {"kind: ALL_TO_ALL type: I16 counts: [1,2,3,4]",
     "group_set: 1 kind: ALL_GATHER type: I16 counts: [1, 1]", "since rank 1 is in the all-gather"},
    {"train { calls { micro_batch: 0 } }", "eval {}", "same schedules"},
};

TEST(Validation, NamesEachKindOfDamage) {
  for (const auto& [before, after, message] : kDamages) {
    std::string text(kValid);
    ASSERT_EQ(absl::StrReplaceAll({{before, after}}, &text), 1) << before;
    EXPECT_TRUE(failsWith(validateProgram(parsed<program::Program>(text)), {message})) << after;
  }
}

TEST(Validation, ChecksEachRanksShift) {
  constexpr std::string_view kGatherInPlace = R"(
    target { kind: CPU } world_size: 2
    group_sets { groups { ranks: [1, 0] } }
    rank_classes {
      ranks: [0, 1] arena_bytes: 64
      shifts { bytes: [16, 0] }
      tasks {
        instructions { start { kind: ALL_GATHER type: F32 counts: [4, 4]
          source { offset: 32 bytes: 16 shift: 1 } destination { offset: 32 bytes: 32 } } }
        instructions { wait {} }
      }
      train { calls {} }
    })";
  EXPECT_OK(validateProgram(parsed<program::Program>(kGatherInPlace)));
  for (const auto& [before, after, message] : {Damage{"[16, 0]", "[0, 16]", "overlap"},
                                               {"[16, 0]", "[16, 4]", "overlap"},
                                               {"[16, 0]", "[20, 0]", "16 bytes at offset 52"},
                                               {"[16, 0]", "[16, 2]", "not a multiple of 4"},
                                               {"[16, 0]", "[16]", "1 entries for 2 ranks"},
                                               {"shift: 1", "shift: 2", "shift 2"},
                                               {"shift: 1", "", "overlap"}}) {
    const std::string text = absl::StrReplaceAll(kGatherInPlace, {{before, after}});
    EXPECT_TRUE(failsWith(validateProgram(parsed<program::Program>(text)), {message})) << after;
  }
}

TEST(Validation, ChecksTheFieldsOfCuda) {
  const std::string valid = absl::StrReplaceAll(
      kValid, {{"kind: CPU", "kind: CUDA"},
               {"work_items: 1", "work_items: 1 threads: 1024"},
               {"value_features: 2", "value_features: 2 kernels: 0"},
               {"m: 2", "m: 2 bias { offset: 244 bytes: 12 } activation: 2 fallback_kernel: 0"}});
  EXPECT_OK(validateProgram(parsed<program::Program>(valid)));
  for (const auto& [before, after, message] :
       {Damage{"threads: 1024", "threads: 1025", "1025 threads"},
        {"work_items: 1", "work_items: 2147483648", "2147483648 blocks"},
        {"244 bytes: 12", "244 bytes: 11", "bias has 11 bytes"},
        {"244 bytes: 12", "248 bytes: 12", "12 bytes at offset 248"},
        {"padding_after: 1", "padding_after: 0", "the paddings 1 and 0"},
        {"kernels: 0", "kernels: 2", "kernel 2"},
        {"activation: 2", "activation: 3", "activation 3"},
        {"fallback_kernel: 0", "fallback_kernel: 1", "kernel 1"}}) {
    const std::string text = absl::StrReplaceAll(valid, {{before, after}});
    EXPECT_TRUE(failsWith(validateProgram(parsed<program::Program>(text)), {message})) << after;
  }
}

TEST(Validation, ChecksThePiecesOfASendAndReceive) {
  const std::string valid = absl::StrReplaceAll(
      kValid, {{"ranks: [0, 1] }", R"(ranks: [0, 1]
                   pieces { sender: 0 receiver: 1 source_offset: 1 destination_offset: 4 count: 2 }
                   pieces { sender: 1 receiver: 1 count: 4 } })"},
               {"ALL_TO_ALL type: I16 counts: [1, 2, 3, 4]", "SEND_RECV type: I16"},
               {"ALL_TO_ALL type: I16 counts: [1,2,3,4]", "SEND_RECV  type: I16"}});
  EXPECT_OK(validateProgram(parsed<program::Program>(valid)));
  for (const auto& [before, after, message] :
       {Damage{"sender: 0", "sender: 2", "sender 2"},
        {"sender: 0", "sender: 1", "rank 1 sends two pieces to rank 1"},
        {"source_offset: 1", "source_offset: -1", "negative"},
        {"source_offset: 1", "source_offset: 2", "source has 6 bytes"},
        {"destination_offset: 4", "destination_offset: 9223372036854775807", "destination has 12"},
        {"group_set: 0", "group_set: 1", "needs groups with pieces"},
        {"SEND_RECV type", "ALL_REDUCE counts: 1 type", "no other collective"},
        {"SEND_RECV type", "SEND_RECV counts: 1 type", "0 lengths"},
        {"calls { micro_batch: 0 }", "", "would wait for ever in the send/receive"}}) {
    const std::string text = absl::StrReplaceAll(valid, {{before, after}});
    EXPECT_TRUE(failsWith(validateProgram(parsed<program::Program>(text)), {message})) << after;
  }
}

TEST(Validation, RefusesATransferThatIsStartedTwice) {
  auto program = parsed<program::Program>(kValid);
  program::Task& task = *program.mutable_rank_classes(1)->mutable_tasks(0);
  *task.mutable_instructions(1) = task.instructions(0);
  EXPECT_TRUE(failsWith(validateProgram(program), {"starts transfer 2 again"}));
}

// Stage s is on rank s % ranks. Its task sends to the next stage, and "take" receives.
program::Program interleavedStages(int ranks, const std::vector<std::string>& calls) {
  std::string text = absl::StrCat("target { kind: CPU } world_size: ", ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    absl::SubstituteAndAppend(
        &text, R"(
        locations: "model.py:1$0" locations: "model.py:2$0"
        group_sets { groups { ranks: [$1] pieces { sender: $2 receiver: $3 count: 1 } } }
        rank_classes { ranks: $0 arena_bytes: 8
          tasks { name: "give"
            instructions { location: $4
              start { kind: SEND_RECV type: F32 group_set: $0 source { bytes: 4 } } }
            instructions { wait {} } }
          tasks { name: "take"
            instructions { location: $5
              start { kind: SEND_RECV type: F32 group_set: $6 destination { bytes: 4 } } }
            instructions { wait {} } }
          train { $7 } })",
        rank, rank + 1 < ranks ? absl::StrCat(rank, ",", rank + 1) : absl::StrCat("0,", rank),
        rank + 1 < ranks ? 0 : 1, rank + 1 < ranks ? 1 : 0, 2 * rank, 2 * rank + 1,
        (rank + ranks - 1) % ranks, calls[rank]);
  }
  return parsed<program::Program>(text);
}

std::string give(int microBatch) {
  return absl::StrCat(" calls { task: 0 micro_batch: ", microBatch, " }");
}
std::string take(int microBatch) {
  return absl::StrCat(" calls { task: 1 micro_batch: ", microBatch, " }");
}

TEST(Validation, PrintsTheCycleWhenEachRankSendsBeforeItReceives) {
  // Two micro-batches through four stages: 0 gives, 1 takes and gives, and so on.
  const std::string first = give(0) + give(1) + take(0) + give(0) + take(1) + give(1);
  const std::string rest = take(0) + give(1) + take(1);
  EXPECT_OK(validateProgram(interleavedStages(2, {first, take(0) + take(1) + give(0) + rest})));
  EXPECT_TRUE(failsWith(
      validateProgram(interleavedStages(2, {first, take(0) + give(0) + take(1) + rest})),
      {"in the train schedule, ranks wait for each other in a cycle:\n"
       "  rank 0 waits in the send/receive to rank 1 at model.py:10 (task 'give', micro-batch 1)\n"
       "    for rank 1 to reach the send/receive from rank 0 at model.py:21 (task 'take', "
       "micro-batch 1)\n"
       "  rank 1 waits in the send/receive to rank 0 at model.py:11 (task 'give', micro-batch 0)\n"
       "    for rank 0 to reach the send/receive from rank 1 at model.py:20 (task 'take', "
       "micro-batch 0)\n"
       "so the step would never end"}));
}

TEST(Validation, FollowsACycleThroughEveryRank) {
  std::vector<std::string> calls(4, give(7) + take(7));
  EXPECT_TRUE(failsWith(validateProgram(interleavedStages(4, calls)),
                        {"rank 0 waits in the send/receive to rank 1", "rank 1 waits in",
                         "rank 2 waits in", "rank 3 waits in the send/receive to rank 0"}));
  calls[2] = take(7) + give(7);
  EXPECT_OK(validateProgram(interleavedStages(4, calls)));
}

TEST(Validation, RefusesTransfersThatMixMicroBatches) {
  EXPECT_TRUE(
      failsWith(validateProgram(interleavedStages(2, {give(0), take(1)})),
                {"(task 'give', micro-batch 0) of rank 0 meets",
                 "(task 'take', micro-batch 1) of rank 1, which is of another micro-batch"}));
  EXPECT_TRUE(failsWith(
      validateProgram(interleavedStages(2, {give(0) + give(1), take(1) + take(0)})), {"cycle"}));
}

// Work that grew with the square of the calls, or of those under way, would take minutes.
TEST(Validation, HandlesLongSchedules) {
  program::Program program = echoProgram(100'000, 50'000).program;
  EXPECT_OK(validateProgram(program));
  program.mutable_rank_classes(1)->mutable_eval()->mutable_calls()->RemoveLast();
  EXPECT_TRUE(failsWith(validateProgram(program),
                        {"rank 1 never waits for the send/receive to rank 0 at model.py:9 "
                         "(task 'back', micro-batch 99999)"}));
}

}  // namespace
}  // namespace meshwright
