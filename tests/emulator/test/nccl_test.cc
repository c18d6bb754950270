#include <nccl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <thread>

#include "tests/emulator/test/support.h"

namespace meshwright::emulator {
namespace {

using testing::ElementsAre;

ncclResult_t settle(ncclComm_t communicator) {
  while (true) {
    ncclResult_t state = ncclSuccess;
    ncclCommGetAsyncError(communicator, &state);
    if (state != ncclInProgress) return state;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

ncclUniqueId uniqueId() {
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  return id;
}

// One of two ranks, with two communicators. Its data is {1, 2} or {10, 20}.
struct Rank : TestGpu {
  Rank(int rank, const std::array<ncclUniqueId, 2>& ids, bool blocking)
      : TestGpu(rank), index(rank), peer(1 - rank) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = blocking;
    for (int i = 0; i < 2; ++i) {
      EXPECT_EQ(ncclCommInitRankConfig(&all[i], 2, ids[i], rank, &config),
                blocking ? ncclSuccess : ncclInProgress);
      EXPECT_EQ(settle(all[i]), ncclSuccess);
    }
  }
  ~Rank() {
    cuStreamSynchronize(stream);
    for (ncclComm_t communicator : all) ncclCommDestroy(communicator);
  }

  ncclResult_t allReduce(int which = 0, size_t count = 2, CUstream queue = nullptr) const {
    return ncclAllReduce(pointerTo(data), pointerTo(data), count, ncclFloat, ncclSum, all[which],
                         queue ? queue : stream);
  }
  void send() const { ncclSend(pointerTo(data), 2, ncclFloat, peer, all[0], stream); }
  void receive() const { ncclRecv(pointerTo(result), 2, ncclFloat, peer, all[0], stream); }
  // Makes every connection, so that no later call blocks the host.
  void connect() const {
    ncclGroupStart();
    send();
    receive();
    ncclGroupEnd();
    for (int which : {0, 1}) allReduce(which, 0);
    cuStreamSynchronize(stream);
  }

  int index;
  int peer;
  std::array<ncclComm_t, 2> all = {};
  CUdeviceptr data = upload(index == 0 ? std::vector<float>{1, 2} : std::vector<float>{10, 20});
  CUdeviceptr result = allocate(16);
};

std::function<void()> onThreads(void (*body)(Rank&), bool blocking = true) {
  return [=] {
    const std::array ids = {uniqueId(), uniqueId()};
    const auto run = [&](int index) {
      Rank rank(index, ids, blocking);
      body(rank);
    };
    const std::jthread other(run, 1);
    run(0);
  };
}

// Rank 1 is a child process.
void onProcesses(const std::function<void(int)>& body) {
  const pid_t child = fork();
  body(child == 0);
  if (child == 0) std::exit(testing::Test::HasFailure());
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

void exchangeInEveryWay(Rank& rank) {
  const float other = rank.index == 0 ? 10 : 1;
  rank.connect();
  EXPECT_THAT(rank.download(rank.result, 2), ElementsAre(other, 2 * other));
  void* data = pointerTo(rank.data);
  void* result = pointerTo(rank.result);
  ncclAllGather(data, result, 2, ncclFloat, rank.all[0], rank.stream);
  EXPECT_THAT(rank.download(rank.result, 4), ElementsAre(1, 2, 10, 20));
  ncclReduceScatter(data, result, 1, ncclFloat, ncclProd, rank.all[1], rank.stream);
  EXPECT_THAT(rank.download(rank.result, 1), ElementsAre(rank.index == 0 ? 10 : 40));
  CUgraphExec graph = rank.capture([&] { rank.allReduce(); });
  for (int launch = 0; launch < 2; ++launch) cuGraphLaunch(graph, rank.stream);
  cuGraphExecDestroy(graph);
  EXPECT_THAT(rank.download(rank.data, 2), ElementsAre(22, 44));
}

TEST(EmulatedNccl, ConnectsThreadsAndProcesses) {
  EXPECT_TRUE(passes(onThreads(exchangeInEveryWay)));
  EXPECT_TRUE(passes([] {
    const std::array ids = {uniqueId(), uniqueId()};
    onProcesses([&](int index) {
      Rank rank(index, ids, /*blocking=*/true);
      exchangeInEveryWay(rank);
    });
  }));
}

TEST(EmulatedNccl, RefusesTwoRanksOnOneGpuOfOneHost) {
  const auto join = [](bool hostsDiffer, ncclResult_t expected) {
    return [=] {
      const ncclUniqueId id = uniqueId();
      onProcesses([&](int rank) {
        if (hostsDiffer) setenv("NCCL_HOSTID", rank == 0 ? "a" : "b", 1);
        const TestGpu gpu;
        ncclComm_t communicator = nullptr;
        EXPECT_EQ(ncclCommInitRankConfig(&communicator, 2, id, rank, nullptr), expected);
        ncclCommAbort(communicator);
      });
    };
  };
  EXPECT_TRUE(passes(join(false, ncclInvalidUsage)));
  EXPECT_TRUE(passes(join(true, ncclSuccess)));
}

TEST(EmulatedNccl, BlocksASendUntilItIsReceived) {
  EXPECT_TRUE(
      isCaught({"deadlock", "GPU 0 waits", "GPU 1 waits", "ncclSend"}, onThreads([](Rank& rank) {
                 rank.connect();
                 rank.send();
                 rank.receive();
               })));
  const auto sendAlone = onThreads([](Rank& rank) {
    rank.connect();
    if (rank.index == 0) rank.send();
  });
  EXPECT_TRUE(isCaught({"hang", "ncclSend of 2 float32"}, sendAlone,
                       {{"MESHWRIGHT_EMULATOR_PATIENCE", "1"}}));
}

TEST(EmulatedNccl, ReportsMismatches) {
  EXPECT_TRUE(isCaught({"mismatch", "of 1 float32", "of 2 float32"},
                       onThreads([](Rank& rank) { rank.allReduce(0, 1 + rank.index); })));
  EXPECT_TRUE(isCaught({"mismatch", "int32"}, onThreads([](Rank& rank) {
                         if (rank.index == 0) return rank.receive();
                         ncclSend(pointerTo(rank.data), 2, ncclInt32, 0, rank.all[0], rank.stream);
                       })));
  EXPECT_TRUE(isCaught({"mismatch", "captured"}, onThreads([](Rank& rank) {
                         if (rank.index == 0) return static_cast<void>(rank.allReduce());
                         cuGraphLaunch(rank.capture([&] { rank.allReduce(); }), rank.stream);
                       })));
}

TEST(EmulatedNccl, NeedsOneOrderOfAllOperations) {
  EXPECT_TRUE(isCaught({"deadlock", "ncclAllReduce"}, onThreads([](Rank& rank) {
                         rank.connect();
                         rank.allReduce(rank.index);
                         rank.allReduce(rank.peer);
                       })));
  EXPECT_TRUE(isCaught({"one order"}, onThreads([](Rank& rank) {
                         rank.allReduce(0, 0, rank.side);
                         rank.allReduce(1, 0, rank.stream);
                         cuStreamSynchronize(rank.side);
                       })));
  const auto twoInAGraph = onThreads([](Rank& rank) {
    const auto enqueue = [&] {
      rank.allReduce(0, 1);
      rank.allReduce(0, 2);
    };
    cuGraphLaunch(rank.capture(enqueue), rank.stream);
  });
  EXPECT_TRUE(
      isCaught({"mismatch"}, twoInAGraph, {{"MESHWRIGHT_EMULATOR_FAULT", "swap-collectives"}}));
}

TEST(EmulatedNccl, ChecksBuffersAndLifetimes) {
  EXPECT_TRUE(isCaught({"not as an operation in place"}, onThreads([](Rank& rank) {
                         void* result = pointerTo(rank.result);
                         ncclAllGather(result, result, 2, ncclFloat, rank.all[0], rank.stream);
                       })));
  EXPECT_TRUE(isCaught({"ncclCommDestroy", "a graph still holds"},
                       onThreads([](Rank& rank) { rank.capture([&] { rank.allReduce(); }); })));
}

TEST(EmulatedNccl, MustBePolledWhenNonBlocking) {
  const auto queueTooSoon = [](Rank& rank) {
    rank.allReduce();
    rank.record(rank.stream);
  };
  EXPECT_TRUE(isCaught({"cuEventRecord", "in progress"}, onThreads(queueTooSoon, false)));
  const auto poll = [](Rank& rank) {
    EXPECT_EQ(rank.allReduce(), ncclInProgress);
    EXPECT_EQ(settle(rank.all[0]), ncclSuccess);
    EXPECT_THAT(rank.download(rank.data, 2), ElementsAre(11, 22));
    EXPECT_EQ(ncclCommFinalize(rank.all[0]), ncclInProgress);
    EXPECT_EQ(settle(rank.all[0]), ncclSuccess);
  };
  EXPECT_TRUE(passes(onThreads(poll, false)));
}

TEST(EmulatedNccl, EndsAFailedOperationOnlyByAbort) {
  const auto body = onThreads([](Rank& rank) {
    rank.allReduce();
    while (rank.index == 1 && settle(rank.all[0]) == ncclSuccess) cuStreamQuery(rank.stream);
    EXPECT_EQ(settle(rank.all[0]), rank.index == 1 ? ncclRemoteError : ncclSuccess);
    for (int i = 0; i < 5; ++i) EXPECT_EQ(cuStreamQuery(rank.stream), CUDA_ERROR_NOT_READY);
    for (ncclComm_t& communicator : rank.all) ncclCommAbort(std::exchange(communicator, nullptr));
    EXPECT_EQ(cuStreamQuery(rank.stream), CUDA_SUCCESS);
  });
  EXPECT_TRUE(passes(body, {{"MESHWRIGHT_EMULATOR_FAULT", "nccl-async-error"}}));
}

}  // namespace
}  // namespace meshwright::emulator
