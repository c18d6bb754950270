#include "passes/planner/simulator/replay.h"

#include <gtest/gtest.h>

namespace meshwright::planner {
namespace {

using program::Start;

constexpr double kBytesPerSecond = 1e9;

/// A copy and a link both move `kBytesPerSecond`, and nothing has a latency.
plan::Cluster plainCluster() {
  plan::Cluster cluster;
  cluster.mutable_device()->set_memory_gib(1);
  cluster.mutable_device()->set_memory_gb_per_s(2);
  cluster.mutable_device()->set_f32_tflops(1);
  cluster.set_devices_per_node(2);
  cluster.mutable_within_node()->set_gb_per_s(1);
  return cluster;
}

class Script {
 public:
  /// The later calls write this class's instructions.
  Script& ranks(const std::vector<int>& members) {
    ranks_ = program_.add_rank_classes();
    ranks_->mutable_ranks()->Assign(members.begin(), members.end());
    program_.set_world_size(program_.world_size() + static_cast<int>(members.size()));
    return *this;
  }

  Script& compute(double seconds) {
    program::Copy& copy = *next().mutable_copy();
    copy.mutable_source()->set_bytes(static_cast<uint64_t>(seconds * kBytesPerSecond));
    *copy.mutable_destination() = copy.source();
    copy.mutable_destination()->set_slot(1);
    return *this;
  }

  /// Among pairs. Each call makes a set of groups of its own.
  Script& allReduce(int transfer, double seconds, const std::vector<std::array<int, 2>>& groups) {
    Start& start = *next().mutable_start();
    start.set_kind(Start::ALL_REDUCE);
    start.set_type(program::I8);
    start.add_counts(static_cast<int64_t>(seconds * kBytesPerSecond));
    start.set_transfer(transfer);
    start.set_group_set(program_.group_sets_size());
    program::GroupSet& set = *program_.add_group_sets();
    for (const auto& pair : groups)
      set.add_groups()->mutable_ranks()->Assign(pair.begin(), pair.end());
    return *this;
  }

  Script& send(int transfer, double seconds, int sender, int receiver) {
    allReduce(transfer, seconds, {{sender, receiver}});
    Start& start = *ranks_->mutable_tasks()->rbegin()->mutable_instructions(0)->mutable_start();
    program::Piece& piece =
        *program_.mutable_group_sets()->rbegin()->mutable_groups(0)->add_pieces();
    piece.set_receiver(1);
    piece.set_count(start.counts(0));
    start.set_kind(Start::SEND_RECV);
    start.mutable_destination()->set_bytes(ranks_->ranks(0) == receiver ? piece.count() : 0);
    return *this;
  }

  Script& wait(int transfer) {
    next().mutable_wait()->set_transfer(transfer);
    return *this;
  }

  Prediction on(const plan::Cluster& cluster) const {
    return replay(program_, {}, CostModel(cluster, program_.world_size()), /*withTimeline=*/true);
  }

 private:
  program::Instruction& next() {
    ranks_->mutable_train()->add_calls()->set_task(ranks_->tasks_size());
    return *ranks_->add_tasks()->add_instructions();
  }

  program::Program program_;
  program::RankClass* ranks_ = nullptr;
};

void expectShares(const TimeShares& shares, double compute, double exposed, double bubble) {
  EXPECT_NEAR(shares.compute, compute, 1e-9);
  EXPECT_NEAR(shares.exposedCommunication, exposed, 1e-9);
  EXPECT_NEAR(shares.bubble, bubble, 1e-9);
}

TEST(Replay, GpusHideTransfersAndCoresDoNot) {
  Script script;
  script.ranks({0, 1}).compute(1).allReduce(0, 3, {{0, 1}}).compute(2).wait(0);
  plan::Cluster cluster = plainCluster();
  expectShares(script.on(cluster).shares, 3, 1, 0);
  EXPECT_DOUBLE_EQ(script.on(cluster).classes[0].communication, 3);
  cluster.mutable_cpu();
  expectShares(script.on(cluster).shares, 3, 3, 0);
  cluster.set_devices_per_node(1);
  EXPECT_DOUBLE_EQ(script.on(cluster).step, 12);
}

TEST(Replay, WaitingForALateRankIsABubble) {
  Script script;
  script.ranks({0}).compute(1).allReduce(0, 2, {{0, 1}}).wait(0).compute(4);
  script.ranks({1}).compute(5).allReduce(7, 2, {{0, 1}}).wait(7);
  const Prediction prediction = script.on(plainCluster());
  EXPECT_DOUBLE_EQ(prediction.step, 11);
  expectShares(prediction.classes[0].shares, 5, 2, 4);
  expectShares(prediction.classes[1].shares, 5, 2, 4);
  const auto transfer =
      std::ranges::find(prediction.classes[0].timeline, Span::Kind::Transfer, &Span::kind);
  EXPECT_DOUBLE_EQ(transfer->begin, 5);
  EXPECT_DOUBLE_EQ(transfer->end, 7);
}

TEST(Replay, ATransferQueuesBehindOneOfAnotherGroup) {
  Script script;
  script.ranks({0}).allReduce(0, 1, {{0, 1}}).allReduce(1, 1, {{0, 2}}).wait(1).wait(0);
  script.ranks({1}).compute(5).allReduce(0, 1, {{0, 1}}).wait(0);
  script.ranks({2}).allReduce(0, 1, {{0, 2}}).wait(0).compute(10);
  EXPECT_DOUBLE_EQ(script.on(plainCluster()).step, 5 + 1 + 1 + 10);
}

TEST(Replay, OtherExecutorsMayHideCollectives) {
  Script script;
  script.ranks({0}).send(0, 1, 0, 1).allReduce(1, 2, {{0, 2}}).wait(1).wait(0).compute(10);
  script.ranks({1}).compute(5).send(0, 1, 0, 1).wait(0);
  script.ranks({2}).allReduce(0, 2, {{0, 2}}).wait(0);
  plan::Cluster cluster = plainCluster();
  EXPECT_DOUBLE_EQ(script.on(cluster).step, 5 + 1 + 2 + 10);
  cluster.mutable_what_if()->set_hidden_collectives(true);
  EXPECT_DOUBLE_EQ(script.on(cluster).step, 5 + 1 + 10);
}

TEST(Replay, AClassGoesAtThePaceOfItsSlowestLink) {
  Script script;
  script.ranks({0, 1, 2, 3, 4, 5}).allReduce(0, 1, {{0, 1}, {2, 4}, {3, 5}}).wait(0);
  plan::Cluster cluster = plainCluster();
  cluster.mutable_between_nodes()->set_gb_per_s(0.125);
  EXPECT_DOUBLE_EQ(script.on(cluster).step, 8);
}

}  // namespace
}  // namespace meshwright::planner
