// Programs that are short, but would take too much time or memory.
#include "runtime/support/limits.h"

#include "absl/strings/str_replace.h"
#include "runtime/executor/host_memory.h"
#include "runtime/io/file.h"
#include "runtime/launch/children.h"
#include "runtime/program/attachments.h"
#include "runtime/support/host.h"
#include "runtime/validation/validate.h"
#include "tests/runtime/support/helpers.h"
#include "tests/runtime/support/programs.h"

namespace meshwright {
namespace {

using program::Program;

// One class, whose step calls a task of copies.
Program repeatedCopies(int ranks, int calls, int copies) {
  auto program = parsed<Program>("target { kind: CPU } rank_classes { tasks {} }");
  program.set_world_size(ranks);
  program::RankClass& rankClass = *program.mutable_rank_classes(0);
  for (int rank = 0; rank < ranks; ++rank) rankClass.add_ranks(rank);
  for (int call = 0; call < calls; ++call) rankClass.mutable_eval()->add_calls();
  while (copies-- > 0) rankClass.mutable_tasks(0)->add_instructions()->mutable_copy();
  return program;
}

auto& instructionsOf(Program& program) {
  return *program.mutable_rank_classes(0)->mutable_tasks(0)->mutable_instructions();
}

TEST(ProgramLimits, CountsThatMultiply) {
  EXPECT_TRUE(failsWith(validateProgram(repeatedCopies(1, 8193, 8192)),
                        {"too large", "67117056 instructions in a step", "fewer micro-batches"}));

  Program shifted = repeatedCopies(kMostRanks, 1024, 1024);
  EXPECT_OK(validateProgram(repeatedCopies(kMostRanks, 2, 2)));
  shifted.mutable_rank_classes(0)->add_shifts()->mutable_bytes()->resize(kMostRanks, 0);
  for (auto& each : instructionsOf(shifted)) each.mutable_copy()->mutable_source()->set_shift(1);
  EXPECT_TRUE(failsWith(validateProgram(shifted), {"checks to pass", "limit is 34359738368"}));

  Program transfers = repeatedCopies(1, 8192, 8192);
  for (auto& each : instructionsOf(transfers)) each.mutable_start();
  *transfers.add_rank_classes() = Program(transfers).rank_classes(0);
  EXPECT_TRUE(failsWith(validateProgram(transfers), {"134217728 transfers"}));
}

TEST(ProgramLimits, LongLists) {
  Program operands = repeatedCopies(1, 1, 1);
  for (int count = 0; count <= kMostOperands; ++count) {
    instructionsOf(operands)[0].mutable_launch()->add_operands();
  }
  EXPECT_TRUE(failsWith(validateProgram(operands), {"65537 operands"}));

  Program meshes = repeatedCopies(1, 1, 1);
  program::Mesh& mesh = *meshes.add_meshes();
  mesh.add_ranks(0);
  while (mesh.axes_size() < kMostMeshAxes) mesh.add_axes()->set_size(1);
  EXPECT_OK(validateProgram(meshes));
  mesh.mutable_ranks()->resize(kMostMeshPlaces + 1, 0);
  EXPECT_TRUE(failsWith(validateProgram(meshes), {"4194305 ranks in all its meshes"}));
  mesh.add_axes()->set_size(1);
  EXPECT_TRUE(failsWith(validateProgram(meshes), {"65 axes"}));
}

TEST(ProgramLimits, WhatNoArenaBounds) {
  constexpr std::string_view kValid = R"(
    target { kind: CPU } world_size: 2
    meshes { axes { size: 2 } ranks: [0, 1] }
    kernels { work_items: 1 touched_bytes: 4 }
    tensors { name: "empty" role: OUTPUT type: U8 shape: [0, 8388608] layout {}
              layout { factors { size: 4194304 } factors { size: 2 axes: 0 blocks: [1, 1] } } }
    tensors { name: "a" role: BUFFER type: U8 shape: 64 layout {} }
    tensors { name: "b" role: OUTPUT type: U8 shape: 64 layout {} }
    rank_classes {
      ranks: [0, 1] arena_bytes: 64 placements { tensor: 1 } placements { tensor: 2 } eval {}
      tasks { instructions { matmul { type: F32 m: 1 n: 1 k: 1
        lhs { data { bytes: 4 } row_stride: 7 column_stride: 1 }
        rhs { data { bytes: 8 } row_stride: 1 column_stride: 1 }
        result { row_stride: 1 column_stride: 1 }
        epilogue { launch { operands {} } columns: 1 transient: true } } } }
    })";
  EXPECT_OK(validateProgram(parsed<Program>(kValid)));
  using Changes = std::vector<std::pair<std::string_view, std::string_view>>;
  const std::pair<Changes, std::string_view> cases[] = {
      {{{"8388608", "8388610"}, {"4194304", "4194305"}}, "4194305 separate ranges"},
      {{{"[0, 8388608]", "[0, 281474976710657]"}}, "256.0 TiB"},
      {{{R"("b" role: OUTPUT)", R"("b" role: BUFFER)"}}, "more state than fits"},
      {{{"touched_bytes: 4", "touched_bytes: 9223372036854775807"}}, "instructions on"},
      {{{"data { bytes: 8 }", "data { bytes: 68 }"}}, "do not fit in the arena"},
      {{{"row_stride: 7", "row_stride: 9223372036854775807"}}, "lhs cannot have the strides"},
      // That product would be written to the arena, where it has no place.
      {{{"type: F32", "type: F32 result_type: F64"}}, "its epilogue does not fit"}};
  for (const auto& [changes, message] : cases) {
    const auto program = parsed<Program>(absl::StrReplaceAll(kValid, changes));
    EXPECT_TRUE(failsWith(validateProgram(program), {message}));
  }
}

// Large inputs are read where they lie, which may be a read-only mapping.
TEST(ProgramLimits, AnInputThatIsWrittenIsCopiedFirst) {
  const auto session = openSession({parsed<Program>(R"(
    target { kind: CPU } world_size: 1 meshes { ranks: 0 }
    tensors { name: "x" role: INPUT type: F32 shape: 65536 layout {} }
    rank_classes {
      ranks: 0 arena_bytes: 262144 placements {} eval { calls {} }
      tasks { instructions { copy { source { offset: 4 bytes: 4 } destination { bytes: 4 } } } }
    })")});
  const TensorSet data = {{"x", floats({65536}, counting(65536))}};
  ASSERT_OK(runSteps(*session, 1, data).status);
  EXPECT_EQ(valuesOf(data.at("x")).front(), 0);
}

TEST(ProgramLimits, AnAttachmentsExpansion) {
  const auto reading = [](uint64_t claimedBytes, size_t streamBytes) {
    std::string bytes(asText(std::as_bytes(std::span(&claimedBytes, 1))));
    bytes.append(streamBytes, '\0');
    return readAttachment({.weights = {{"a", {.data = asBytes(bytes)}}}}, "a");
  };
  EXPECT_TRUE(failsWith(reading(UINT64_MAX, 100), {"corrupt"}));
  EXPECT_TRUE(failsWith(reading(1000, 100), {"corrupt"}));
  EXPECT_TRUE(failsWith(reading(uint64_t{5} << 30, 6 << 20), {"to 5.0 GiB", "limit is 4.0 GiB"}));
}

TEST(HostMemory, CountsTheTablesOfAGpusRanks) {
  Program program = repeatedCopies(kMostRanks, 8192, 8192);
  program.mutable_target()->set_kind(program::Target::CUDA);
  ProcessGroup alone;
  EXPECT_TRUE(failsWith(checkHostMemory(program, alone), {"TiB of memory for 65536 ranks"}));
  program.mutable_rank_classes(0)->set_arena_bytes(kMostArenaBytes);
  instructionsOf(program).Clear();
  EXPECT_OK(checkHostMemory(program, alone));
}

TEST(HostMemory, AddsUpTheProcessesOfAMachine) {
  const auto checking = [](uint64_t arenaBytes) {
    Program program = repeatedCopies(4, 1, 1);
    program.mutable_rank_classes(0)->set_arena_bytes(arenaBytes);
    constexpr std::chrono::minutes kLong(2);
    return runInChildren(4, kLong, std::nullopt, [&](int rank, PeerSockets sockets) {
      ProcessGroup processes(rank, 4, createSocketLink(std::move(sockets)), kLong);
      return processes.finish(checkHostMemory(program, processes));
    });
  };
  const uint64_t available = availableMemory().value();
  EXPECT_OK(checking(available / 16));
  EXPECT_TRUE(failsWith(checking(available / 2), {"where rank 0 runs", "memory for 4 ranks"}));
}

}  // namespace
}  // namespace meshwright
