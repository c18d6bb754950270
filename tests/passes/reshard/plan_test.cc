#include <gtest/gtest.h>

#include "passes/sharding/reshard_plan.h"
#include "passes/sharding/traffic.h"
#include "tests/passes/reshard/shardings.h"

namespace meshwright {
namespace {

using dist::Sharding;
using Kind = dist::Step::Kind;

/// The elements that all ranks receive in one step, counted one by one.
double movedBy(const Sharding& from, const Sharding& to) {
  const dist::Step step = dist::Step::between(from, to).value();
  const auto members = static_cast<double>(dist::extentOf(to.mesh.getSizes(), step.axes));
  double moved = 0;
  for (const int64_t rank : llvm::seq(kTestRanks)) {
    if (step.kind == Kind::AllReduce || step.kind == Kind::ReduceScatter) {
      const auto result = static_cast<double>(elementsAt(to, rank).size());
      moved += result * (members - 1) * (step.kind == Kind::AllReduce ? 2 / members : 1);
    } else if (step.kind != Kind::MakePartial) {
      moved += static_cast<double>(lackingAt(from, to, rank));
    }
  }
  return moved;
}

double movedAlong(Sharding from, ArrayRef<Sharding> steps) {
  double moved = 0;
  for (const Sharding& next : steps) moved += movedBy(std::exchange(from, next), next);
  return moved;
}

TEST(ReshardPlan, ReachesEveryTargetByValidStepsWithinTheTileBound) {
  forEachPair(1, [](const Sharding& from, const Sharding& to) {
    const int64_t bound = std::max(from.largestLocalElements(), to.largestLocalElements());
    Sharding here = from;
    for (const Sharding& next : planReshard(from, to)) {
      ASSERT_TRUE(dist::Step::between(here, next)) << textOf(from) << " to " << textOf(to);
      ASSERT_LE(next.largestLocalElements(), bound) << textOf(from) << " to " << textOf(to);
      // Passes hand a plan on as attributes.
      here = Sharding::from(next.attr(), next.shape);
      ASSERT_TRUE(here == next) << textOf(next);
    }
    ASSERT_TRUE(here == to) << textOf(from) << " to " << textOf(to);
  });
}

TEST(ReshardPlan, CountsTheTrafficOfEachStepExactly) {
  forEachPair(17, [](const Sharding& from, const Sharding& to) {
    Sharding here = from;
    for (const Sharding& next : planReshard(from, to)) {
      const Traffic traffic = trafficOf(dist::Step::between(here, next).value(), here, next);
      ASSERT_NEAR(traffic.total, movedBy(here, next), 1e-6) << textOf(here) << " " << textOf(next);
      here = next;
    }
  });
}

TEST(ReshardPlan, MovesJustWhatRanksLackBetweenEvenShardingsOfOneMesh) {
  forEachPair(17, [](const Sharding& from, const Sharding& to) {
    if (from.mesh != to.mesh || from == to || !from.partial.empty() || !to.partial.empty() ||
        !isEven(from) || !isEven(to)) {
      return;
    }
    // Large, so that the cost per collective decides nothing.
    const auto enlarged = [](Sharding sharding) {
      sharding.shape.push_back(int64_t{1} << 20);
      sharding.dims.emplace_back();
      return sharding;
    };
    double moved = 0;
    Sharding here = enlarged(from);
    for (const Sharding& next : planReshard(here, enlarged(to))) {
      moved += trafficOf(dist::Step::between(here, next).value(), here, next).total;
      here = next;
    }
    ASSERT_EQ(moved, movedBy(from, to) * 0x1p20) << textOf(from) << " to " << textOf(to);
  });
}

TEST(ReshardPlan, MovesNoMoreThanAnExpert) {
  const Shape shape{16, 16, 16};
  const std::vector<std::vector<StringRef>> plans{
      {"[y, _, x]", "[y, x, _]", "[_, x*y, _]"},
      {"[x]", "[x, y]", "[_, y]"},
      {"[x, y]", "[x]", "[_, x]"},
      {"[x*y]", "[x, y]", "[_, y*x]"},
      {"[], partial sum x*y", "[y], partial sum x", "[y]"},
      {"[], partial sum x*y", "[y*x]"},
      {"[], partial sum x", "[y], partial sum x", "[y]"},
      {"[], partial sum x", "[y], partial sum x", "[y*x]", "[x*y]"},
      {"[x], partial max y", "[x, y]", "[_, y]"},
      {"[x], partial sum y", "[x*y]", "[y]"},
      {"[x]", "[], partial sum x"},
      {"[], partial sum x", "[], partial avg x"},
      {"[], partial sum x", "[x]", "[], partial max x"}};
  for (const std::vector<StringRef>& specs : plans) {
    SmallVector<Sharding> expert;
    for (const StringRef spec : specs) expert.push_back(parseSharding("x=4, y=2", spec, shape));
    EXPECT_LE(movedAlong(expert[0], planReshard(expert[0], expert.back())),
              movedAlong(expert[0], ArrayRef(expert).drop_front()))
        << specs[0].str() << " to " << specs.back().str();
  }
}

TEST(ReshardCost, IsWhatTheBusiestRankMoves) {
  const auto cost = [](StringRef fromMesh, StringRef from, StringRef toMesh, StringRef to) {
    return reshardCost(parseSharding(fromMesh, from, {8, 100}),
                       parseSharding(toMesh, to, {8, 100}));
  };
  EXPECT_EQ(cost("x=4", "[]", "x=4", "[x]"), 0);
  EXPECT_EQ(cost("x=4", "[x]", "x=4", "[]"), 600);
  EXPECT_EQ(cost("x=4", "[], partial sum x", "x=4", "[]"), 1200);
  EXPECT_EQ(cost("x=4", "[x]", "x=4", "[x{3, 2, 2, 1}]"), 100);
  EXPECT_EQ(cost("x=2", "[x]", "x=2, ranks [1, 0]", "[x]"), 400);
  EXPECT_EQ(cost("x=2", "[x]", "y=2", "[y]"), 0);
  // One rank deals the tensor out, and the four gather it.
  EXPECT_EQ(cost("x=1, ranks [4]", "[]", "x=4", "[]"), 800 + 600);
}

TEST(ReshardPlan, StaysShortOnTenAxes) {
  const StringRef mesh = "a=2, b=2, c=2, d=2, e=2, f=2, g=2, h=2, i=2, j=2";
  const Sharding from = parseSharding(mesh, "[a*b], partial sum c*d*e*f*g*h*i*j", {1024, 1024});
  const Sharding to = parseSharding(mesh, "[j*i*a, c*d*e*f*g*h*b]", {1024, 1024});
  // Nothing can do without a reduce-scatter of the tile, and one more step of the result's.
  EXPECT_LE(reshardCost(from, to), 256 * 1024);
  EXPECT_LE(planReshard(from, to).size(), 3);
}

}  // namespace
}  // namespace meshwright
