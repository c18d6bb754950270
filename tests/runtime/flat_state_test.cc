// State that lies in flat buckets, and 16-bit parameters with masters.
#include <numeric>
#include <random>

#include "absl/strings/str_replace.h"
#include "runtime/checkpoint/load.h"
#include "runtime/checkpoint/merge.h"
#include "runtime/checkpoint/writer.h"
#include "runtime/io/safetensors.h"
#include "runtime/validation/validate.h"
#include "tests/runtime/support/helpers.h"
#include "tests/runtime/support/programs.h"

namespace meshwright {
namespace {

using program::Tensor;
using testing::ElementsAre;
using testing::Key;
using Changes = std::initializer_list<std::pair<std::string_view, std::string_view>>;

// "b" and the master of "w" share a bucket of 12, which the output "bucket" shows as it lies.
constexpr std::string_view kProgram = R"(
  target { kind: CPU } world_size: 2
  meshes { axes { name: "dp" size: 2 } ranks: [0, 1] }
  tensors { name: "w" role: PARAMETER type: BF16 initializer: STORED shape: [2, 3]
            layout {} layout {} aliases: "head.w" }
  tensors { name: "w.w_0" role: OPTIMIZER_STATE type: F32 master_of: "w" shape: [2, 3]
            layout {} layout {} flat { axes: 0 cuts: [0, 7, 12] position: 4 } }
  tensors { name: "b" role: PARAMETER type: F32 initializer: STORED shape: 3 layout {}
            flat { axes: 0 cuts: [0, 7, 12] } }
  tensors { name: "bucket" role: OUTPUT type: F32 shape: 12
            layout { factors { size: 12 axes: 0 blocks: [7, 5] } } }
  rank_classes { ranks: [0, 1] arena_bytes: 92 eval {}
                 placements { tensor: 0 } placements { tensor: 1 offset: 64 }
                 placements { tensor: 2 offset: 64 } placements { tensor: 3 offset: 64 } })";

// Halfway between two bfloat16 of which the lower is even, then odd; and just above halfway.
std::vector<float> precise() {
  return {1 + 0x1p-8F, 1 + 0x3p-8F, 1 + 0x1p-8F + 0x1p-20F, 4, 5, -6};
}
std::vector<uint16_t> rounded() { return {0x3f80, 0x3f82, 0x3f81, 0x4080, 0x40a0, 0xc0c0}; }

ProgramFile mixedProgram(Changes changes = {}) {
  return {parsed<program::Program>(absl::StrReplaceAll(kProgram, changes)),
          {{"w", floats({2, 3}, precise())}, {"b", floats({3}, {7, 8, 9})}}};
}

ProgramFile withoutMaster(std::string_view type) {
  return mixedProgram({{"OPTIMIZER_STATE type: F32 master_of: \"w\"", "INPUT type: F32"},
                       {"flat { axes: 0 cuts: [0, 7, 12] position: 4 }", ""},
                       {"tensor: 1 offset: 64", "tensor: 1 offset: 32"},
                       {"BF16", type}});
}

template <typename T = float>
std::vector<T> typedStateOf(Session& session, int tensor) {
  return valuesOf<T>(session.readState(tensor).value());
}

TEST(FlatState, LiesWhereTheCutsSayAndRoundsToEven) {
  const auto session = openSession(mixedProgram());
  ASSERT_OK(runSteps(*session, 1, {}).status);
  EXPECT_THAT(valuesOf(session->readOutputs().value().at("bucket")),
              ElementsAre(7, 8, 9, 0, precise()[0], precise()[1], precise()[2], 4, 5, -6, 0, 0));
  EXPECT_EQ(typedStateOf<uint16_t>(*session, 0), rounded());
  EXPECT_EQ(typedStateOf(*session, 1), precise());
}

TEST(FlatState, SettingAParameterOrItsMasterSetsBoth) {
  const auto session = openSession(mixedProgram());
  EXPECT_THAT(
      session
          ->setWeights({{"head.w", floats({2, 3}, counting(6))}, {"b", floats({3}, counting(3))}})
          .value(),
      ElementsAre());
  EXPECT_EQ(typedStateOf(*session, 1), counting(6));
  EXPECT_THAT(typedStateOf<uint16_t>(*session, 0),
              ElementsAre(0, 0x3f80, 0x4000, 0x4040, 0x4080, 0x40a0));
  StatePieces state;
  state[1].push_back({allOf({{{0, 2}}, {{0, 3}}}), floats({2, 3}, precise())});
  ASSERT_OK(session->setState(state));
  EXPECT_EQ(typedStateOf<uint16_t>(*session, 0), rounded());
}

TEST(FlatState, StartsFromFloat32DrawsAndElements) {
  const std::string drawn = " initializer: NORMAL draw { key: 5 scale: 3 } shape: [2, 3]";
  const std::string_view stored = "BF16 initializer: STORED shape: [2, 3]";
  ProgramFile plain = withoutMaster("F32");
  plain.program.mutable_tensors(0)->MergeFrom(
      parsed<Tensor>("initializer: NORMAL draw { key: 5 scale: 3 }"));
  const std::vector<float> expected = typedStateOf(*openSession(plain), 0);
  const auto half = openSession(mixedProgram({{stored, "F16" + drawn}}));
  EXPECT_EQ(typedStateOf(*half, 1), expected);
  const std::vector<_Float16> halves = typedStateOf<_Float16>(*half, 0);
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_TRUE(halves[i] == static_cast<_Float16>(expected[i])) << i;
  }
  const auto filled = openSession(mixedProgram(
      {{stored, R"(BF16 initializer: FILLED element: "\0\x80\x81\x3f" shape: [2, 3])"}}));
  EXPECT_THAT(typedStateOf(*filled, 1), testing::Each(precise()[1]));
  EXPECT_THAT(typedStateOf<uint16_t>(*filled, 0), testing::Each(rounded()[1]));
}

TEST(FlatState, IsValidated) {
  const std::array<std::string_view, 3> cases[] = {
      {"[0, 7, 12] position", "[0, 12] position", "do not cut a bucket into 2"},
      {"[0, 7, 12] position", "[0, 13, 12] position", "do not cut"},
      {"[0, 7, 12] position", "[1, 7, 12] position", "do not cut"},
      {"position: 4", "position: 7", "overruns its bucket"},
      {"position: 4", "position: -1", "outside its bucket"},
      {"flat { axes: 0", "flat { axes: 1", "mesh axis 1"},
      {"shape: 3 layout {}", "shape: 3 layout { factors { size: 3 axes: 0 blocks: [2, 1] } }",
       "twice"},
      {"arena_bytes: 92", "arena_bytes: 88", "tensor 'w.w_0': 28 bytes at offset 64"},
      {"\"b\" role: PARAMETER", "\"b\" role: OUTPUT", "only state can be flat"},
      {"master_of: \"w\"", "master_of: \"b\"", "master of a 16-bit parameter 'b'"},
      {"F32 master_of", "F16 master_of", "float32 master"}};
  for (const auto& [before, after, message] : cases) {
    EXPECT_TRUE(failsWith(validateProgram(mixedProgram({{before, after}}).program), {message}));
  }
}

TEST(FlatState, CheckpointsMoveBetweenPrecisions) {
  const TemporaryFolder root;
  const auto loaded = [&](ProgramFile file, std::string_view from, std::string_view to) {
    file.weights["w"] = floats({2, 3}, std::vector<float>(6));
    auto session = openSession(std::move(file));
    EXPECT_OK(loadCheckpoint(root / from, *session));
    EXPECT_OK(saveCheckpoint(root / to, *session));
    return session;
  };
  ASSERT_OK(saveCheckpoint(root / "mixed", *openSession(mixedProgram())));
  EXPECT_EQ(typedStateOf(*loaded(withoutMaster("F32"), "mixed", "float"), 0), precise());
  EXPECT_EQ(typedStateOf(*loaded(mixedProgram(), "float", "again"), 1), precise());
  EXPECT_EQ(typedStateOf<uint16_t>(*loaded(withoutMaster("BF16"), "again", "bare"), 0), rounded());
  EXPECT_THAT(typedStateOf(*loaded(mixedProgram(), "bare", "last"), 1),
              ElementsAre(1, 1 + 0x1p-6, 1 + 0x1p-7, 4, 5, -6));
  // From the master, and not by way of bfloat16.
  EXPECT_EQ(typedStateOf<uint16_t>(*loaded(withoutMaster("F16"), "mixed", "half"), 0)[0], 0x3c04);

  ASSERT_OK(mergeCheckpoint(root / "mixed", root / "merged", false));
  const TensorSet merged = readSafetensors(root / "merged").value();
  ASSERT_THAT(merged, ElementsAre(Key("b"), Key("head.w"), Key("w")));
  EXPECT_EQ(valuesOf(merged.at("w")), precise());
  EXPECT_EQ(valuesOf(merged.at("head.w")), precise());
}

// Programs that only hold state, each tensor on some ranks in some layout.
class RandomLayouts {
 public:
  explicit RandomLayouts(int seed) : random_(seed) {
    for (std::vector<int64_t>& shape : shapes_) {
      shape.resize(below(4));
      for (int64_t& size : shape) size = below(20) == 0 ? 0 : 1 + below(8);
    }
  }

  static std::vector<float> valuesFor(std::span<const int64_t> shape) {
    return counting(partElements(wholePart(shape)));
  }

  ProgramFile next(Tensor::Initializer initializer) {
    constexpr int kRoom = 4096;
    ProgramFile file{parsed<program::Program>("target { kind: CPU } rank_classes { eval {} }")};
    program::Program& program = file.program;
    const std::array<int, 3> sizes = {1 + below(3), 1 + below(2), 1 + below(2)};
    std::vector<int> ranks(below(3) + (sizes[0] * sizes[1] * sizes[2]));
    std::iota(ranks.begin(), ranks.end(), 0);
    program.set_world_size(static_cast<int>(ranks.size()));
    program::RankClass& all = *program.mutable_rank_classes(0);
    all.mutable_ranks()->Assign(ranks.begin(), ranks.end());
    all.set_arena_bytes(kRoom * shapes_.size());
    for (int index = 0; const std::vector<int64_t>& shape : shapes_) {
      program::Mesh& mesh = *program.add_meshes();
      for (int size : sizes) mesh.add_axes()->set_size(size);
      std::ranges::shuffle(ranks, random_);
      mesh.mutable_ranks()->Assign(ranks.begin(),
                                   ranks.begin() + int64_t{sizes[0]} * sizes[1] * sizes[2]);
      Tensor& tensor = *program.add_tensors();
      parseInto(absl::StrCat("role: PARAMETER type: F32 name: 't", index, "' mesh: ", index),
                tensor);
      tensor.set_initializer(initializer);
      layOut(tensor, shape, sizes);
      file.weights[tensor.name()] = floats(shape, valuesFor(shape));
      parseInto(absl::StrCat("tensor: ", index, " offset: ", index * kRoom), *all.add_placements());
      ++index;
    }
    return file;
  }

 private:
  int below(int64_t bound) { return static_cast<int>(random_() % bound); }

  // From 0 to `total`, with any of the `count` steps empty.
  std::vector<int64_t> cuts(int64_t total, int count) {
    std::vector<int64_t> all = {0, total};
    while (std::ssize(all) <= count) all.push_back(below(total + 1));
    std::ranges::sort(all);
    return all;
  }

  void layOut(Tensor& tensor, const std::vector<int64_t>& shape, const std::array<int, 3>& sizes) {
    std::vector<int> unused = {0, 1, 2};
    std::ranges::shuffle(unused, random_);
    const auto takeAxes = [&](auto& owner) {
      int count = 1;
      for (; !unused.empty() && below(2) == 0; unused.pop_back()) {
        owner.add_axes(unused.back());
        count *= sizes[unused.back()];
      }
      return count;
    };
    const int ranges = takeAxes(*tensor.mutable_flat());
    for (int64_t size : shape) {
      tensor.add_shape(size);
      program::DimLayout& layout = *tensor.add_layout();
      const int64_t outer = size % 2 == 0 ? 1 + below(2) : 1;
      for (int64_t digits : {outer, size / outer}) {
        program::DimLayout::Factor& factor = *layout.add_factors();
        factor.set_size(digits);
        const std::vector<int64_t> ends = cuts(digits, takeAxes(factor));
        for (size_t i = 1; i < ends.size(); ++i) factor.add_blocks(ends[i] - ends[i - 1]);
      }
    }
    tensor.mutable_flat()->set_position(below(5));
    const int64_t length = tensor.flat().position() + partElements(wholePart(shape)) + below(5);
    for (int64_t cut : cuts(length, ranges)) tensor.mutable_flat()->add_cuts(cut);
    if (ranges == 1 && below(2) == 0) tensor.clear_flat();
  }

  std::mt19937 random_;
  std::array<std::vector<int64_t>, 8> shapes_;
};

// Lists the block's elements one by one. Each tensor's values are its positions.
std::vector<float> expectedIn(const Portion& portion, const Tensor& tensor) {
  std::vector<float> positions = {0};
  for (int dim = 0; dim < tensor.shape_size(); ++dim) {
    std::vector<float> longer;
    for (float outer : positions) {
      for (const auto& [begin, end] : portion.block[dim]) {
        for (int64_t i = begin; i < end; ++i) longer.push_back((outer * tensor.shape(dim)) + i);
      }
    }
    positions = longer;
  }
  return {positions.begin() + portion.range.begin, positions.begin() + portion.range.end};
}

TEST(FlatState, MovesBetweenRandomLayoutsBitForBit) {
  const TemporaryFolder root;
  for (int seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    RandomLayouts layouts(seed);
    ASSERT_OK(saveCheckpoint(root / "state", *openSession(layouts.next(Tensor::STORED))));
    for (int move = 0; move < 3; ++move) {
      const auto session = openSession(layouts.next(Tensor::ZEROS));
      ASSERT_OK(loadCheckpoint(root / "state", *session));
      for (int index = 0; const Tensor& tensor : session->program().tensors()) {
        ASSERT_EQ(typedStateOf(*session, index), RandomLayouts::valuesFor(tensor.shape()));
        ASSERT_OK(session->onEveryRank([&](Executor& executor) {
          const Portion held = executor.portionOf(index);
          std::vector<float> values(held.elements());
          if (!values.empty())
            EXPECT_OK(executor.read(index, std::as_writable_bytes(std::span(values))));
          EXPECT_EQ(values, expectedIn(held, tensor));
          return absl::OkStatus();
        }));
        ++index;
      }
      ASSERT_OK(saveCheckpoint(root / "state", *session));
    }
  }
}

}  // namespace
}  // namespace meshwright
