#include "passes/planner/cluster/cost_model.h"

#include <gtest/gtest.h>

#include "passes/planner/cluster/description.h"
#include "passes/planner/simulator/cache_model.h"

namespace meshwright::planner {
namespace {

using program::Start;

/// Nodes of four, with links of 100 and of 10 GB/s and no latency.
plan::Cluster roundCluster() {
  plan::Cluster cluster;
  cluster.mutable_device()->set_memory_gib(8);
  cluster.mutable_device()->set_memory_gb_per_s(1000);
  cluster.mutable_device()->set_f32_tflops(2);
  cluster.set_devices_per_node(4);
  cluster.mutable_within_node()->set_gb_per_s(100);
  cluster.mutable_between_nodes()->set_gb_per_s(10);
  return cluster;
}

TEST(Cluster, PresetsAreValid) {
  for (const std::string& name : presetNames()) {
    ASSERT_TRUE(presetCluster(name)) << name;
    EXPECT_FALSE(findFault(*presetCluster(name))) << name;
  }
}

TEST(CostModel, RingsUseTheLinksThatTheirRanksNeed) {
  const CostModel costs(roundCluster(), 16);
  const auto allReduce = [&](const std::vector<int>& ranks) {
    return costs.collective(Start::ALL_REDUCE, 1e9, ranks);
  };
  EXPECT_DOUBLE_EQ(allReduce({0, 1, 2, 3}), 2 * 0.75 / 100);
  EXPECT_DOUBLE_EQ(allReduce({0, 4, 8, 12}), 2 * 0.75 / 10);
  // Four links of each node carry a quarter each.
  EXPECT_DOUBLE_EQ(allReduce({0, 4, 1, 5, 2, 6, 3, 7}), 2 * 0.5 / 4 / 10);
  EXPECT_EQ(allReduce({5}), 0);
  EXPECT_DOUBLE_EQ(costs.collective(Start::ALL_GATHER, 1e9, Spread{4, 1}), 0.75 / 100);
  EXPECT_DOUBLE_EQ(costs.collective(Start::ALL_TO_ALL, 1e9, Spread{8, 2}), 0.5 / 10);
  EXPECT_DOUBLE_EQ(costs.send(1e9, 2, 3), 1.0 / 100);
  EXPECT_DOUBLE_EQ(costs.send(1e9, 3, 4), 1.0 / 10);
}

TEST(CostModel, AProductIsBoundByArithmeticOrByMemory) {
  plan::Cluster cluster = roundCluster();
  EXPECT_NEAR(CostModel(cluster, 1).product({1, 1e4, 1e4, 1e4}), 1, 1e-3);
  cluster.mutable_device()->set_f32_tflops(200);
  EXPECT_NEAR(CostModel(cluster, 1).product({1, 1, 5e4, 5e4}), 1e10 / 1e12, 1e-5);
}

TEST(CostModel, OneTileMoreTakesAWholeWave) {
  plan::Cluster cluster = roundCluster();
  cluster.mutable_device()->set_multiprocessors(10);
  const CostModel costs(cluster, 1);
  EXPECT_NEAR(costs.product({11, 128, 128, 4096}) / costs.product({10, 128, 128, 4096}), 2, 0.01);
}

TEST(CostModel, RanksShareTheCoresAndMemoryOfACpu) {
  plan::Cluster cluster = roundCluster();
  cluster.clear_between_nodes();
  cluster.mutable_cpu();
  const Product product{1, 1e4, 1e4, 1e4};
  EXPECT_NEAR(CostModel(cluster, 1).product(product), 0.25, 1e-3);
  EXPECT_NEAR(CostModel(cluster, 4).product(product), 1, 1e-3);
  EXPECT_EQ(CostModel(cluster, 8).crowding(), 2);
  EXPECT_EQ(CostModel(cluster, 8).memoryBytes(), 4.0 * (1 << 30));
}

TEST(Table, IsExactForSumsOfProducts) {
  const auto microseconds = [](double m, double n) { return 7 + (3 * m) + (m * n); };
  plan::Cluster::Table measured;
  const std::vector<double> sizes{1, 8, 64};
  for (int axis = 0; axis < 2; ++axis) {
    measured.add_axis()->mutable_sizes()->Assign(sizes.begin(), sizes.end());
  }
  for (const double m : sizes) {
    for (const double n : sizes) measured.add_us(static_cast<float>(microseconds(m, n)));
  }
  const Table table(measured);
  EXPECT_NEAR(table.seconds({5, 20}) * 1e6, microseconds(5, 20), 1e-9);
  EXPECT_NEAR(table.seconds({128, 64}) * 1e6, 2 * microseconds(64, 64), 1e-9);
  EXPECT_NEAR(table.extrapolated({500, 300}, 0) * 1e6, microseconds(500, 300), 1e-6);
}

TEST(CacheModel, CountsEachByteOnce) {
  const auto bytes = [](uint64_t offset, uint64_t count) {
    program::Operand operand;
    operand.set_offset(offset);
    operand.set_bytes(count);
    return operand;
  };
  CacheModel cache(/*coldReach=*/1e6);
  for (const auto& operand : {bytes(0, 100), bytes(200, 30), bytes(200, 30), bytes(60, 40)}) {
    cache.touch(operand);
    cache.advance();
  }
  std::vector<std::pair<double, double>> parts;
  cache.look(bytes(10, 100), [&](double count, double reach) { parts.emplace_back(count, reach); });
  EXPECT_EQ(parts, (decltype(parts){{50, 130}, {40, 40}, {10, 1e6}}));
}

}  // namespace
}  // namespace meshwright::planner
