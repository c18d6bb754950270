// What every Transport and Communicator must do.
#include <cmath>
#include <latch>
#include <thread>

#include "runtime/program/element_type.h"
#include "runtime/support/status_macros.h"
#include "tests/runtime/support/backends.h"
#include "tests/runtime/support/helpers.h"

namespace meshwright {
namespace {

using program::Start;
using testing::Each;
using testing::ElementsAre;

constexpr size_t kBufferBytes = 1 << 20;

struct Rank {
  int index;
  Device& device;
  Communicator& communicator;
  DeviceAddress arena;

  DeviceAddress buffer(int number) const { return arena + number * kBufferBytes; }

  std::unique_ptr<Transfer> prepare(Collective collective, int source, int destination) const {
    collective.source = buffer(source);
    collective.destination = buffer(destination);
    collective.description = "the test's collective";
    return communicator.prepare(collective).value();
  }

  // Returns once the transfer has really finished.
  absl::Status run(Transfer& transfer) const {
    MW_RETURN_IF_ERROR(transfer.start());
    MW_RETURN_IF_ERROR(transfer.wait());
    MW_ASSIGN_OR_RETURN(const Device::Fence fence, device.enqueueFence());
    return device.await(fence, [&] { return communicator.poll(); });
  }

  // Runs the collective once, and checks that it writes nothing past its result.
  template <typename T>
  std::vector<T> exchange(const Collective& collective, const std::vector<T>& source,
                          size_t resultCount) const {
    const auto transfer = prepare(collective, 0, 1);
    DeviceAddress end = buffer(1) + resultCount * sizeof(T);
    putValues(device, buffer(0), source);
    putValues(device, end, std::vector<uint8_t>(64, 0xab));
    EXPECT_OK(run(*transfer));
    EXPECT_THAT(getValues<uint8_t>(device, end, 64), Each(0xab));
    return getValues<T>(device, buffer(1), resultCount);
  }
};

class CommunicatorConformance : public BackendTest {
 protected:
  void onRanks(int count, const std::function<void(const Rank&)>& body,
               Clock::duration timeout = std::chrono::minutes(2)) {
    if (count > GetParam().mostRanks) GTEST_SKIP() << "it needs " << count << " devices";
    if (GetParam().relaunch != nullptr && GetParam().relaunch(count)) return;
    auto program = parsed<program::Program>("target { kind: CPU } rank_classes {}");
    program.set_world_size(count);
    for (int rank = 0; rank < count; ++rank) program.mutable_rank_classes(0)->add_ranks(rank);
    backend = GetParam().create(program, {.timeout = timeout}).value();
    // A rank that hung up early would be another failure than the one that a test is after.
    std::latch finished(std::ssize(backend.devices));
    std::vector<std::jthread> threads;
    for (int local = 0; int rank : backend.transport->localRanks()) {
      threads.emplace_back([&, rank, device = backend.devices[local++].get()] {
        const auto communicator = backend.transport->connect(rank, *device).value();
        body({rank, *device, *communicator, device->allocateArena(4 * kBufferBytes).value()});
        finished.arrive_and_wait();
      });
    }
  }

  Backend backend;
};

Collective floatCollective(Start::Kind kind, std::vector<int> members,
                           std::vector<int64_t> counts) {
  return {kind, std::move(members), program::F32, Start::SUM, std::move(counts)};
}

std::vector<float> ramp(int64_t count, float first, float step = 1) {
  std::vector<float> values = counting(count);
  for (float& value : values) value = first + step * value;
  return values;
}

void append(std::vector<float>& values, const std::vector<float>& more) {
  values.insert(values.end(), more.begin(), more.end());
}

TEST_P(CommunicatorConformance, AllReducesAnyLength) {
  onRanks(3, [](const Rank& rank) {
    for (int64_t count : {0, 1, 31, 32, 33, 100'003}) {
      EXPECT_EQ(rank.exchange(floatCollective(Start::ALL_REDUCE, {0, 1, 2}, {count}),
                              ramp(count, 10.0F * rank.index), count),
                ramp(count, 30, 3));
    }
  });
}

TEST_P(CommunicatorConformance, AllReducesInPlaceAgainAndAgain) {
  onRanks(5, [](const Rank& rank) {
    constexpr int64_t kCount = 70'000;
    const auto transfer =
        rank.prepare(floatCollective(Start::ALL_REDUCE, {0, 1, 2, 3, 4}, {kCount}), 0, 0);
    for (float round : counting(20)) {
      putValues(rank.device, rank.buffer(0), ramp(kCount, round * rank.index));
      EXPECT_OK(transfer->start());
      EXPECT_OK(transfer->wait());
      EXPECT_EQ(getValues<float>(rank.device, rank.buffer(0), kCount), ramp(kCount, round * 10, 5));
    }
  });
}

TEST_P(CommunicatorConformance, ReducesEveryTypeInEveryWay) {
  onRanks(3, [](const Rank& rank) {
    for (program::DataType type :
         {program::I8, program::U8, program::I16, program::I32, program::I64, program::F16,
          program::BF16, program::F32, program::F64}) {
      visitElementType(type, [&]<typename T>(std::type_identity<T>) {
        const std::vector<T> own(200, static_cast<T>(std::array{3.0F, 7.0F, 2.0F}[rank.index]));
        for (const auto& [reduction, expected] :
             {std::pair{Start::SUM, 12}, {Start::MAX, 7}, {Start::MIN, 2}, {Start::PROD, 42}}) {
          std::vector<float> results;
          for (T value :
               rank.exchange({Start::ALL_REDUCE, {0, 1, 2}, type, reduction, {200}}, own, 200)) {
            results.push_back(static_cast<float>(value));
          }
          EXPECT_THAT(results, Each(expected)) << "type " << type << ", reduction " << reduction;
        }
      });
    }
  });
}

TEST_P(CommunicatorConformance, KeepsBooleansAndSignsAndNans) {
  onRanks(2, [](const Rank& rank) {
    const auto reduce = [&](program::DataType type, Start::Reduction reduction, const auto& own) {
      return rank.exchange({Start::ALL_REDUCE, {0, 1}, type, reduction, {3}}, own, 3);
    };
    const std::vector<uint8_t> flags = {0, static_cast<uint8_t>(rank.index), 1};
    EXPECT_THAT(reduce(program::BOOL, Start::SUM, flags), ElementsAre(0, 1, 1));
    EXPECT_THAT(reduce(program::BOOL, Start::PROD, flags), ElementsAre(0, 0, 1));
    const std::vector<int8_t> small(3, rank.index == 0 ? -5 : 4);
    EXPECT_THAT(reduce(program::I8, Start::MAX, small), Each(4));
    std::vector<float> numbers(3, 1);
    numbers[rank.index] = NAN;
    for (Start::Reduction reduction : {Start::MAX, Start::MIN}) {
      EXPECT_THAT(reduce(program::F32, reduction, numbers),
                  ElementsAre(testing::IsNan(), testing::IsNan(), 1));
    }
  });
}

TEST_P(CommunicatorConformance, OrdersNegativeNumbersAndInfinities) {
  onRanks(2, [](const Rank& rank) {
    const auto check = [&]<typename T>(program::DataType type, const std::vector<T>& low,
                                       const std::vector<T>& high) {
      const std::vector<T>& own = rank.index == 0 ? low : high;
      EXPECT_EQ(rank.exchange({Start::ALL_REDUCE, {0, 1}, type, Start::MAX, {4}}, own, 4), high);
      const std::vector<int64_t> counts = {1, 3};
      const auto first = low.begin() + rank.index;
      EXPECT_EQ(rank.exchange({Start::REDUCE_SCATTER, {0, 1}, type, Start::MIN, counts}, own,
                              counts[rank.index]),
                std::vector<T>(first, first + counts[rank.index]));
    };
    check(program::I16, std::vector<int16_t>{-300, -32768, -1, 5}, {-2, 32767, 0, 256});
    check(program::F32, std::vector<float>{-3, -INFINITY, -1, 5}, {-2, -1e30F, 0.5, INFINITY});
    check(program::F64, std::vector<double>{-3, -INFINITY, -1, 5}, {-2, -1e300, 0.5, INFINITY});
  });
}

TEST_P(CommunicatorConformance, CopiesWithinAWorldOfOne) {
  onRanks(1, [](const Rank& rank) {
    for (Start::Kind kind :
         {Start::ALL_REDUCE, Start::ALL_GATHER, Start::REDUCE_SCATTER, Start::ALL_TO_ALL}) {
      EXPECT_EQ(rank.exchange(floatCollective(kind, {0}, {9}), ramp(9, kind), 9), ramp(9, kind));
    }
  });
}

TEST_P(CommunicatorConformance, TransfersRunEachTimeTheirSequenceIsQueued) {
  onRanks(2, [](const Rank& rank) {
    const std::vector<int64_t> counts = {5, 2};
    const auto scatter = rank.prepare(floatCollective(Start::REDUCE_SCATTER, {1, 0}, counts), 0, 1);
    const auto gather = rank.prepare(floatCollective(Start::ALL_GATHER, {1, 0}, counts), 1, 2);
    for (float round : counting(5)) {
      putValues(rank.device, rank.buffer(0), ramp(7, round * rank.index));
      EXPECT_OK(rank.device.enqueueSequence(0, [&] {
        for (Transfer* transfer : {scatter.get(), gather.get()}) {
          MW_RETURN_IF_ERROR(transfer->start());
          MW_RETURN_IF_ERROR(transfer->wait());
        }
        return absl::OkStatus();
      }));
      EXPECT_EQ(getValues<float>(rank.device, rank.buffer(2), 7), ramp(7, round, 2));
    }
  });
}

TEST_P(CommunicatorConformance, GathersAndScattersEvenPieces) {
  onRanks(2, [](const Rank& rank) {
    const float first = 3.0F * rank.index;
    EXPECT_EQ(rank.exchange(floatCollective(Start::ALL_GATHER, {0, 1}, {3, 3}), ramp(3, first), 6),
              counting(6));
    EXPECT_EQ(rank.exchange(floatCollective(Start::REDUCE_SCATTER, {0, 1}, {3, 3}),
                            ramp(6, rank.index), 3),
              ramp(3, 2 * first + 1, 2));
  });
}

TEST_P(CommunicatorConformance, GivesEveryMemberTheSameBitsEveryTime) {
  constexpr int64_t kCount = 90'000;
  std::array<std::array<std::vector<float>, 4>, 2> results;
  for (int run = 0; run < 2; ++run) {
    onRanks(4, [&](const Rank& rank) {
      std::vector<float> own = ramp(kCount, 0.37F * rank.index);
      for (float& value : own) value = std::tan(value);
      std::vector<float>& sum = results[run][rank.index];
      sum = rank.exchange(floatCollective(Start::ALL_REDUCE, {0, 1, 2, 3}, {kCount}), own, kCount);
      // Only if all are equal is each the largest.
      const Collective largest{Start::ALL_REDUCE, {0, 1, 2, 3}, program::I32, Start::MAX, {kCount}};
      EXPECT_TRUE(rank.exchange(largest, sum, kCount) == sum);
    });
  }
  EXPECT_TRUE(results[0] == results[1]);
}

TEST_P(CommunicatorConformance, GathersAndScattersUnevenPiecesInMemberOrder) {
  onRanks(3, [](const Rank& rank) {
    const std::vector<int> members = {2, 0, 1};
    const std::vector<int64_t> counts = {40'000, 0, 7};
    const int member = (rank.index + 1) % 3;
    const float first = member == 0 ? 0 : 40'000;
    EXPECT_EQ(rank.exchange(floatCollective(Start::ALL_GATHER, members, counts),
                            ramp(counts[member], first), 40'007),
              counting(40'007));
    EXPECT_EQ(rank.exchange(floatCollective(Start::REDUCE_SCATTER, members, counts),
                            ramp(40'007, member), counts[member]),
              ramp(counts[member], 3 * first + 3, 3));
  });
}

TEST_P(CommunicatorConformance, GathersInPlace) {
  onRanks(2, [](const Rank& rank) {
    for (const int64_t first : {40'000, 70'000}) {
      const int64_t start = rank.index * first;
      Collective gather = floatCollective(Start::ALL_GATHER, {0, 1}, {first, 80'000 - first});
      gather.destination = rank.buffer(0);
      gather.source = gather.destination + (start * sizeof(float));
      putValues(rank.device, gather.destination, ramp(80'000, -1, 0));
      putValues(rank.device, gather.source, ramp(gather.counts[rank.index], start));
      EXPECT_OK(rank.run(*rank.communicator.prepare(gather).value()));
      EXPECT_TRUE(getValues<float>(rank.device, gather.destination, 80'000) == counting(80'000));
    }
  });
}

TEST_P(CommunicatorConformance, SendsUnevenPiecesAllToAll) {
  onRanks(3, [](const Rank& rank) {
    const std::vector<int64_t> counts = {2, 0, 50'000, 3, 0, 1, 5, 0, 0};
    const auto piece = [&](int from, int to) {
      return ramp(counts[from * 3 + to], 1e5F * (from * 3 + to));
    };
    std::vector<float> sent;
    std::vector<float> expected;
    for (int peer = 0; peer < 3; ++peer) {
      append(sent, piece(rank.index, peer));
      append(expected, piece(peer, rank.index));
    }
    EXPECT_EQ(
        rank.exchange(floatCollective(Start::ALL_TO_ALL, {0, 1, 2}, counts), sent, expected.size()),
        expected);
  });
}

TEST_P(CommunicatorConformance, SendsAndReceivesPiecesAtTheirOffsets) {
  onRanks(4, [](const Rank& rank) {
    if (rank.index == 1) return;
    // Rank 3 only sends, and sends some elements twice. Rank 2 keeps some of its own.
    Collective collective = floatCollective(Start::SEND_RECV, {3, 0, 2}, {});
    for (const char* piece : {"sender: 0 receiver: 1 source_offset: 5 count: 50000",
                              "sender: 0 receiver: 2 destination_offset: 3 count: 7",
                              "sender: 2 receiver: 2 source_offset: 9 count: 2",
                              "sender: 1 receiver: 2 destination_offset: 2 count: 1"}) {
      collective.pieces.push_back(parsed<program::Piece>(piece));
    }
    std::vector<float> expected;
    if (rank.index == 0) expected = ramp(50'000, 300'005);
    if (rank.index == 2) {
      expected = {200'009, 200'010, 0};
      append(expected, ramp(7, 300'000));
    }
    EXPECT_EQ(rank.exchange(collective, ramp(50'005, 1e5F * rank.index), expected.size()),
              expected);
  });
}

TEST_P(CommunicatorConformance, LetsGroupsOverlapAndWaitsComeInAnyOrder) {
  onRanks(4, [](const Rank& rank) {
    const int row = rank.index / 2;
    const int column = rank.index % 2;
    const std::array<std::vector<int>, 3> groups = {
        {{2 * row, 2 * row + 1}, {column, column + 2}, {rank.index}}};
    std::array<std::unique_ptr<Transfer>, 3> transfers;
    for (int i = 0; i < 3; ++i) {
      transfers[i] = rank.prepare(floatCollective(Start::ALL_REDUCE, groups[i], {1}), i, i);
    }
    for (int round = 0; round < 200; ++round) {
      for (int i = 0; i < 3; ++i) {
        putValues(rank.device, rank.buffer(i), std::vector<float>(1, round << rank.index));
        EXPECT_OK(transfers[i]->start());
      }
      for (int i = 0; i < 3; ++i) EXPECT_OK(transfers[(i + round + rank.index) % 3]->wait());
      for (int i = 0; i < 3; ++i) {
        int expected = 0;
        for (int member : groups[i]) expected += round << member;
        EXPECT_THAT(getValues<float>(rank.device, rank.buffer(i), 1), ElementsAre(expected));
      }
    }
  });
}

TEST_P(CommunicatorConformance, LetsEachMemberWaitForAnotherLongReductionFirst) {
  onRanks(3, [](const Rank& rank) {
    constexpr int64_t kCount = 20'000;
    std::array<std::unique_ptr<Transfer>, 3> transfers;
    for (int i = 0; i < 3; ++i) {
      transfers[i] = rank.prepare(floatCollective(Start::ALL_REDUCE, {0, 1, 2}, {kCount}), i, i);
      putValues(rank.device, rank.buffer(i), ramp(kCount, i * rank.index));
    }
    for (const auto& transfer : transfers) EXPECT_OK(transfer->start());
    for (int i = 0; i < 3; ++i) EXPECT_OK(transfers[(i + rank.index) % 3]->wait());
    for (int i = 0; i < 3; ++i) {
      EXPECT_EQ(getValues<float>(rank.device, rank.buffer(i), kCount), ramp(kCount, 3 * i, 3));
    }
  });
}

// As in a pipeline: rank 1 passes on what it gets, and a reduction is under way all the while.
TEST_P(CommunicatorConformance, KeepsManySendsUnderWayLongBeforeThePeerStarts) {
  onRanks(3, [](const Rank& rank) {
    constexpr int kSlots = 40;
    constexpr int64_t kCount = 5'000;  // More than MPI sends before the receiver has asked.
    const auto sum = rank.prepare(floatCollective(Start::ALL_REDUCE, {0, 1, 2}, {kCount}), 3, 3);
    std::array<std::vector<std::unique_ptr<Transfer>>, 2> hops;
    for (int hop = 0; hop < 2; ++hop) {
      for (int slot = 0; slot < kSlots && (rank.index == hop || rank.index == hop + 1); ++slot) {
        Collective collective = floatCollective(Start::SEND_RECV, {hop, hop + 1}, {});
        collective.pieces = {parsed<program::Piece>("sender: 0 receiver: 1")};
        collective.pieces[0].set_count(kCount);
        collective.source = rank.buffer(hop) + slot * kCount * sizeof(float);
        collective.destination = collective.source + kBufferBytes;
        hops[hop].push_back(rank.communicator.prepare(collective).value());
      }
    }
    const auto step = [&] {
      MW_RETURN_IF_ERROR(sum->start());
      for (const auto& transfer : hops[0]) MW_RETURN_IF_ERROR(transfer->start());
      for (int slot = 0; slot < kSlots; ++slot) {
        if (rank.index < 2) {
          MW_RETURN_IF_ERROR(hops[0][rank.index == 0 ? kSlots - 1 - slot : slot]->wait());
        }
        if (rank.index > 0) MW_RETURN_IF_ERROR(hops[1][slot]->start());
      }
      for (const auto& transfer : hops[1]) MW_RETURN_IF_ERROR(transfer->wait());
      return sum->wait();
    };
    for (int round = 0; round < 3; ++round) {
      putValues(rank.device, rank.buffer(0), ramp(kSlots * kCount, round));
      putValues(rank.device, rank.buffer(3), ramp(kCount, round));
      if (rank.index == round) std::this_thread::sleep_for(std::chrono::milliseconds(60));
      EXPECT_OK(rank.device.enqueueSequence(0, step));
      EXPECT_EQ(getValues<float>(rank.device, rank.buffer(3), kCount), ramp(kCount, 3 * round, 3));
      EXPECT_TRUE(getValues<float>(rank.device, rank.buffer(rank.index), kSlots * kCount) ==
                  ramp(kSlots * kCount, round));
    }
  });
}

TEST_P(CommunicatorConformance, AbortEndsEveryWait) {
  std::latch prepared(GetParam().relaunch == nullptr ? 3 : 1);
  onRanks(3, [&](const Rank& rank) {
    const auto transfer = rank.prepare(floatCollective(Start::ALL_REDUCE, {0, 1, 2}, {4}), 0, 1);
    prepared.arrive_and_wait();
    if (rank.index == 1) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      backend.transport->abort(absl::InternalError("rank 1 broke"));
      backend.transport->abort(absl::InternalError("a consequence"));
    } else {
      EXPECT_TRUE(failsWith(rank.run(*transfer), {"rank 1 broke"}));
    }
    EXPECT_TRUE(failsWith(rank.communicator.poll(), {"rank 1 broke"}));
  });
}

TEST_P(CommunicatorConformance, TimeoutNamesTheRankAndTheOperation) {
  const auto body = [](const Rank& rank) {
    const auto transfer = rank.prepare(floatCollective(Start::ALL_REDUCE, {1, 0}, {4}), 0, 1);
    if (rank.index == 1) return;
    EXPECT_TRUE(failsWith(rank.run(*transfer), {"rank 1", "the test's collective", "0.5 s"}));
  };
  onRanks(2, body, kShortTimeout);
}

INSTANTIATE_FOR_ALL_BACKENDS(CommunicatorConformance);
INSTANTIATE_TEST_SUITE_P(Processes, CommunicatorConformance, testing::ValuesIn(launchedBackends()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace meshwright
