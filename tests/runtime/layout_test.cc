#include "runtime/program/layout.h"

#include "runtime/program/pieces.h"
#include "tests/runtime/support/helpers.h"

namespace meshwright {
namespace {

using testing::ElementsAre;

// Coordinates (a, b) hold rank 3 - (2a + b).
constexpr std::string_view kMesh =
    R"(axes { name: "a" size: 2 } axes { name: "b" size: 2 } ranks: [3, 2, 1, 0])";

IndexRanges held(std::string_view layout, int64_t size, int rank) {
  return heldRanges(parsed<program::Mesh>(kMesh), parsed<program::DimLayout>(layout), size, rank);
}

std::vector<ElementRun> runsBetween(const TensorPart& source, const TensorPart& destination) {
  std::vector<ElementRun> runs;
  forEachSharedRun(source, destination, [&](const ElementRun& run) { runs.push_back(run); });
  return runs;
}

TEST(Layout, WholeDimensionIsOnEveryRankOfTheMesh) {
  EXPECT_EQ(held("", 5, 2), (IndexRanges{{0, 5}}));
  EXPECT_EQ(held("", 5, 4), IndexRanges());
  EXPECT_EQ(held("", 0, 2), IndexRanges());
}

TEST(Layout, BlocksFollowTheAxesMajorFirst) {
  constexpr std::string_view kLayout = "factors { size: 5 axes: [1, 0] blocks: [2, 2, 1, 0] }";
  EXPECT_EQ(held(kLayout, 5, 3), (IndexRanges{{0, 2}}));
  EXPECT_EQ(held(kLayout, 5, 1), (IndexRanges{{2, 4}}));
  EXPECT_EQ(held(kLayout, 5, 2), (IndexRanges{{4, 5}}));
  EXPECT_EQ(held(kLayout, 5, 0), IndexRanges());
}

TEST(Layout, InnerFactorGivesSeveralRanges) {
  // Fused q, k and v, each with 3 heads of 4.
  constexpr std::string_view kLayout =
      "factors { size: 3 } factors { size: 3 axes: 1 blocks: [2, 1] } factors { size: 4 }";
  EXPECT_EQ(held(kLayout, 36, 3), (IndexRanges{{0, 8}, {12, 20}, {24, 32}}));
  EXPECT_EQ(held(kLayout, 36, 0), (IndexRanges{{8, 12}, {20, 24}, {32, 36}}));
}

TEST(Pieces, ReplicasHaveOneOwnerAndEmptyPartsNone) {
  const auto program = parsed<program::Program>(absl::StrCat("meshes {", kMesh, R"(}
      tensors { shape: 3 layout { factors { size: 3 axes: 0 blocks: [2, 1] } } }
      tensors { shape: 1 layout { factors { size: 1 axes: 1 blocks: [0, 1] } } }
      tensors {})"));
  const auto owners = [&](int tensor) {
    std::vector<int> ranks;
    for (const HeldPortion& held : distinctPortions(program, program.tensors(tensor))) {
      ranks.push_back(held.ranks.front());
    }
    return ranks;
  };
  EXPECT_THAT(owners(0), ElementsAre(3, 1));
  EXPECT_THAT(owners(1), ElementsAre(2));
  EXPECT_THAT(owners(2), ElementsAre(3));
}

TEST(Pieces, RunsAreAsLongAsCanBe) {
  const TensorPart whole = {{{0, 4}}, {{0, 3}}};
  EXPECT_THAT(runsBetween(whole, {{{1, 3}}, {{0, 3}}}), ElementsAre(ElementRun{3, 0, 6}));
  EXPECT_THAT(runsBetween(whole, {{{2, 4}}, {{0, 1}, {2, 3}}}),
              ElementsAre(ElementRun{6, 0, 1}, ElementRun{8, 1, 2}, ElementRun{11, 3, 1}));
  EXPECT_THAT(runsBetween({}, {}), ElementsAre(ElementRun{0, 0, 1}));
  EXPECT_THAT(runsBetween({{{0, 2}}}, {{{2, 4}}}), ElementsAre());
}

// Every pair of subsets of a [3, 4] tensor's columns, against a few sets of rows.
TEST(Pieces, CopiesExactlyTheSharedElements) {
  const auto subset = [](int mask) {
    IndexRanges ranges;
    for (int i = 0; i < 4; ++i) {
      if ((mask >> i & 1) == 0) continue;
      if (ranges.empty() || ranges.back().end < i) ranges.push_back({i, i});
      ++ranges.back().end;
    }
    return ranges;
  };
  // Each element is its position in the whole tensor, or -1 outside `rows` and `columns`.
  const auto elements = [](int ownRows, int ownColumns, int rows, int columns) {
    std::vector<float> values;
    for (int i = 0; i < 12; ++i) {
      if ((ownRows >> i / 4 & ownColumns >> i % 4 & 1) == 0) continue;
      values.push_back((rows >> i / 4 & columns >> i % 4 & 1) != 0 ? i : -1);
    }
    return values;
  };
  for (int all = 0; all < 1 << 14; ++all) {
    const int rows = all & 7, columns = all >> 3 & 15, toRows = all >> 7 & 7, toColumns = all >> 10;
    const TensorPiece piece{allOf({subset(rows), subset(columns)}),
                            floats({}, elements(rows, columns, 7, 15))};
    std::vector<float> result = elements(toRows, toColumns, 0, 0);
    copyShared(piece, allOf({subset(toRows), subset(toColumns)}), program::F32,
               std::as_writable_bytes(std::span(result)));
    ASSERT_EQ(result, elements(toRows, toColumns, rows, columns)) << all;
  }
}

TEST(Pieces, TilingRefusesGapsAndOverlaps) {
  const auto tiles = [](const std::vector<TensorPart>& parts) {
    return partsTile(parts, std::vector<int64_t>{2, 4});
  };
  const IndexRanges top = {{0, 1}}, bottom = {{1, 2}}, ends = {{0, 1}, {3, 4}}, middle = {{1, 3}};
  EXPECT_TRUE(tiles({{top, ends}, {top, middle}, {bottom, ends}, {bottom, middle}}));
  EXPECT_FALSE(tiles({{top, ends}, {top, middle}, {bottom, ends}}));
  EXPECT_FALSE(tiles({{top, ends}, {top, ends}, {bottom, middle}, {bottom, middle}}));
  EXPECT_FALSE(tiles({{{{0, 2}}, {{0, 3}}}, {{{0, 2}}, {{2, 4}}}}));
  EXPECT_FALSE(tiles({{{{0, 2}}, {{0, 5}}}}));
  EXPECT_FALSE(tiles({{{{0, 2}}}}));
  EXPECT_FALSE(tiles({}));
}

TEST(Pieces, ConvertsOnlyWithoutLoss) {
  EXPECT_TRUE(convertsExactly(program::U8, program::I64));
  EXPECT_TRUE(convertsExactly(program::BF16, program::F32));
  EXPECT_FALSE(convertsExactly(program::I64, program::I32));
  EXPECT_FALSE(convertsExactly(program::U8, program::I8));
  EXPECT_FALSE(convertsExactly(program::F16, program::BF16));
  EXPECT_FALSE(convertsExactly(program::I32, program::F64));

  const Portion three = allOf({{{0, 3}}});
  std::vector<int64_t> wide(3);
  copyShared({three, tensorOf<int32_t>(program::I32, {3}, {-1, 7, INT32_MAX})}, three, program::I64,
             std::as_writable_bytes(std::span(wide)));
  EXPECT_THAT(wide, ElementsAre(-1, 7, INT32_MAX));
}

}  // namespace
}  // namespace meshwright
