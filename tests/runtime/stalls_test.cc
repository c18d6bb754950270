// Which rank is named for a stall, and what is none.
#include "runtime/comm/stalls.h"

#include <csignal>
#include <thread>

#include "runtime/comm/process_group.h"
#include "runtime/launch/children.h"
#include "tests/runtime/support/helpers.h"
#include "tests/runtime/support/programs.h"

namespace meshwright {
namespace {

using namespace std::chrono_literals;

Sighting working(Clock::duration quiet) { return {.operation = "a kernel", .quiet = quiet}; }
Sighting waiting(std::vector<int> awaited, Clock::duration quiet = 10s) {
  return {.operation = "a sum", .awaited = std::move(awaited), .quiet = quiet};
}
absl::Status judge(const std::vector<Sighting>& ranks) { return findStall(ranks, 10s); }

TEST(Stalls, TheEndOfAChainOfWaitsIsNamed) {
  EXPECT_TRUE(failsWith(judge({waiting({1}), waiting({3}), working(0s), working(10s)}),
                        {"rank 3 has stalled in a kernel; rank 1 waited 10 s for it in a sum"}));
  EXPECT_TRUE(failsWith(judge({waiting({kEveryRank}), waiting({0}), working(10s)}),
                        {"rank 2 has stalled"}));
}

TEST(Stalls, SlowWorkIsNone) {
  EXPECT_OK(judge({waiting({1}, 1h), waiting({2}, 1h), working(9s)}));
  EXPECT_OK(judge({working(1h), working(1h)}));
  EXPECT_OK(judge({waiting({1}, 1s), working(1h)}));
}

TEST(Stalls, AFileNeedsNobodyToWaitForIt) {
  Sighting reading = working(10s);
  reading.usesFile = true;
  EXPECT_TRUE(failsWith(judge({working(0s), reading}), {"rank 1 has stalled", "file system"}));
}

TEST(Stalls, OnlyThoseWhoWaitForEachOtherAreNamed) {
  std::vector ranks = {waiting({1}), waiting({2}), waiting({3}), waiting({2}), waiting({0, 3})};
  EXPECT_TRUE(failsWith(judge(ranks), {"ranks 2, 3 waited 10 s for each other"}));
  ranks[3].patience = 1min;
  EXPECT_OK(judge(ranks));
}

// Rank 2 makes progress for four times the timeout, while rank 1 waits for 0 and that for it.
TEST(Stalls, ProcessesWaitForOneThatMakesProgress) {
  const auto run = [&](bool advances) {
    return runInChildren(3, 1min, 1min, [&](int rank, PeerSockets sockets) {
      ProcessGroup processes(rank, 3, createSocketLink(std::move(sockets)), kShortTimeout);
      const Activity::Scope scope(processes.activity(), "the test's work");
      for (int part = 0; rank == 2 && part < 80 && processes.poll().ok(); ++part) {
        std::this_thread::sleep_for(kShortTimeout / 20);
        if (advances) processes.activity().advance();
      }
      return processes.finish(absl::OkStatus());
    });
  };
  EXPECT_OK(run(true));
  EXPECT_TRUE(failsWith(run(false), {"rank 2 has stalled in the test's work"}));
}

TEST(Stalls, AChildThatDoesNotExitIsNamedAndKilled) {
  const absl::Status status = runInChildren(2, 1min, 1s, [](int rank, const PeerSockets&) {
    if (rank == 1) std::atexit([] { raise(SIGSTOP); });
    return absl::OkStatus();
  });
  EXPECT_TRUE(failsWith(status, {"rank 1 has stalled in exiting"}));
}

TEST(Stalls, AThreadIsNamedThoughNoTransferWaitsForIt) {
  const auto session = openSession(regressionProgram(3), {.backend = {.timeout = kShortTimeout}});
  const absl::Status status = session->onEveryRank(
      [&](Executor& executor) {
        while (executor.rank() == 1 && session->transport().poll().ok()) {
          std::this_thread::sleep_for(1ms);
        }
        return absl::OkStatus();
      },
      "the test's work");
  EXPECT_TRUE(failsWith(status, {"rank 1 has stalled in the test's work"}));
}

}  // namespace
}  // namespace meshwright
