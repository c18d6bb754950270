// Processes that are joined by sockets: how they are started, meet, talk and fail.
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <thread>

#include "runtime/comm/process_group.h"
#include "runtime/comm/shared_communicator.h"
#include "runtime/launch/children.h"
#include "runtime/launch/rendezvous.h"
#include "runtime/launch/socket_address.h"
#include "runtime/support/status_macros.h"
#include "tests/runtime/support/helpers.h"

namespace meshwright {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kLong = 2min;

// A child's expectations do not reach the test, but its status does.
absl::Status require(bool condition, std::string_view what) {
  return condition ? absl::OkStatus() : absl::InternalError(what);
}

absl::Status inGroup(int size, absl::FunctionRef<absl::Status(ProcessGroup&)> work,
                     Clock::duration timeout = kLong, Clock::duration grace = kLong) {
  return runInChildren(size, grace, timeout, [&](int rank, PeerSockets sockets) {
    ProcessGroup processes(rank, size, createSocketLink(std::move(sockets)), timeout);
    return processes.finish(work(processes));
  });
}

TEST(Processes, ExchangeMoreThanASocketHolds) {
  EXPECT_OK(inGroup(3, [](ProcessGroup& processes) -> absl::Status {
    const std::vector<float> values = counting(700'001);
    for (int root : {0, 2}) {
      std::vector<float> own = processes.index() == root ? values : std::vector<float>(700'001);
      MW_RETURN_IF_ERROR(processes.broadcast(root, std::as_writable_bytes(std::span(own)), "a"));
      MW_RETURN_IF_ERROR(require(own == values, "broadcast"));
    }
    std::vector<float> own = processes.index() == 1 ? values : std::vector<float>(700'001);
    MW_RETURN_IF_ERROR(processes.sendToFirst(1, std::as_writable_bytes(std::span(own)), "b"));
    MW_RETURN_IF_ERROR(require((own == values) == (processes.index() < 2), "sendToFirst"));
    MW_ASSIGN_OR_RETURN(const auto texts,
                        processes.gather(std::string(2 - processes.index(), 'x'), "c"));
    return require(!processes.isFirst() || texts == std::vector<std::string>{"xx", "x", ""},
                   "gather");
  }));
}

TEST(Processes, AgreeOnAnErrorAndCarryOn) {
  EXPECT_OK(inGroup(3, [](ProcessGroup& processes) {
    const absl::Status own =
        require(processes.isFirst(), absl::StrCat(processes.index(), " broke"));
    return require(processes.agree(own, "a") == absl::InternalError("rank 1 failed in a: 1 broke"),
                   "agree");
  }));
}

TEST(Processes, AllHearOfAFailure) {
  const TemporaryFolder folder;
  const absl::Status status = inGroup(3, [&](ProcessGroup& processes) {
    if (processes.index() == 2) return absl::InternalError("it broke");
    absl::Status heard = processes.agree(absl::OkStatus(), "a");
    folder.write(absl::StrCat(processes.index()), heard.message());
    return heard;
  });
  EXPECT_TRUE(failsWith(status, {"it broke"}));
  for (const char* rank : {"0", "1"}) {
    EXPECT_EQ(readFile(folder / rank).value(), "rank 2 failed: it broke");
  }
}

TEST(Processes, ADeathEndsTheOthersWaits) {
  const TemporaryFolder folder;
  const absl::Status status = inGroup(3, [&](ProcessGroup& processes) {
    if (processes.index() == 2) raise(SIGKILL);
    absl::Status heard = processes.agree(absl::OkStatus(), "a");
    folder.write(absl::StrCat(processes.index()), heard.message());
    return heard;
  });
  EXPECT_TRUE(failsWith(status, {"rank 2 was ended by signal 9"}));
  EXPECT_TRUE(mentions(readFile(folder / "1").value(), {"rank 2 has died"}));
}

TEST(Processes, ShareMemoryOnlyIfAllMay) {
  EXPECT_OK(inGroup(3, [](ProcessGroup& processes) -> absl::Status {
    if (processes.index() == 2) setenv("MESHWRIGHT_SHARED_MEMORY", "0", 1);
    MW_ASSIGN_OR_RETURN(const auto unwanted, PeerMemory::open(processes));
    unsetenv("MESHWRIGHT_SHARED_MEMORY");
    const rlimit small{.rlim_cur = 1 << 20, .rlim_max = 1 << 20};
    if (processes.isFirst()) setrlimit(RLIMIT_FSIZE, &small);
    MW_ASSIGN_OR_RETURN(const auto tooLarge, PeerMemory::open(processes));
    return require(!unwanted && !tooLarge, "memory is shared");
  }));
}

// Rank 1 starts an all-reduce, and then does nothing more for it. Returns what rank 0 gets.
std::string reduceWithAPeerThatGets(int signal) {
  const TemporaryFolder folder;
  const auto work = [&](ProcessGroup& processes) -> absl::Status {
    MW_ASSIGN_OR_RETURN(const auto memory, PeerMemory::open(processes));
    if (!memory) return absl::OkStatus();
    std::vector<float> values(100'000, 1.5F + static_cast<float>(processes.index()));
    auto* buffer = reinterpret_cast<std::byte*>(values.data());
    const auto communicator = createSharedCommunicator(processes, *memory, /*spin=*/false);
    MW_ASSIGN_OR_RETURN(const auto transfer,
                        communicator->prepare({.kind = program::Start::ALL_REDUCE,
                                               .members = {0, 1},
                                               .type = program::F32,
                                               .counts = {std::ssize(values)},
                                               .source = buffer,
                                               .destination = buffer}));
    MW_RETURN_IF_ERROR(transfer->start());
    if (processes.index() == 1) raise(signal);
    while (signal == SIGKILL && processes.poll().ok()) std::this_thread::sleep_for(1ms);
    const absl::Status status = transfer->wait();
    folder.write("got", absl::StrCat(status.message(), " ", values.front(), " ", values.back()));
    return absl::CancelledError("the test is over");
  };
  // Only a stopped peer has to be killed. After a death, rank 0 needs time to report.
  inGroup(2, work, kLong, signal == SIGSTOP ? Clock::duration(100ms) : kLong).IgnoreError();
  return readFile(folder / "got").value_or("");
}

TEST(Processes, ThatShareMemoryWorkForAStoppedPeerAndMissADeadOne) {
  const std::string besideStopped = reduceWithAPeerThatGets(SIGSTOP);
  if (besideStopped.empty()) GTEST_SKIP() << "processes may not reach each other's memory here";
  EXPECT_EQ(besideStopped, " 4 4");
  EXPECT_TRUE(mentions(reduceWithAPeerThatGets(SIGKILL), {"rank 1 has died"}));
}

TEST(Processes, AStalledOneIsNamedAndKilled) {
  const auto work = [](ProcessGroup& processes) {
    if (processes.index() == 1) raise(SIGSTOP);
    return processes.gather("", "the test").status();
  };
  EXPECT_TRUE(failsWith(inGroup(2, work, kShortTimeout),
                        {"rank 1 has not answered", "rank 0 waited for it in the test"}));
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1);
}

TEST(Processes, EndWhenTheirParentIsKilled) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const FileDescriptor reader(ends[0]);
  const pid_t parent = fork();
  if (parent == 0) {
    runInChildren(2, kLong, kLong, [&](int, const PeerSockets&) {
      std::ignore = write(ends[1], "!", 1);
      std::this_thread::sleep_for(kLong);
      std::ignore = write(ends[1], "?", 1);
      return absl::OkStatus();
    }).IgnoreError();
    _exit(0);
  }
  close(ends[1]);
  char letter = 0;
  for (int child = 0; child < 2; ++child) ASSERT_EQ(read(reader.get(), &letter, 1), 1);
  kill(parent, SIGKILL);
  waitpid(parent, nullptr, 0);
  EXPECT_EQ(read(reader.get(), &letter, 1), 0) << "a child still holds the pipe";
}

class Meeting : public testing::TestWithParam<bool> {
 protected:
  // The port stays bound, so nothing else can take it.
  void SetUp() override {
    place.run = absl::StrCat("test ", getpid());
    if (!GetParam()) return;
    place.host = "127.0.0.1";
    const SocketAddress address = resolve(place).value().front();
    reservation = openSocket(address);
    const int on = 1;
    setsockopt(reservation.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    ASSERT_EQ(bind(reservation.get(), address.get(), address.length), 0);
    sockaddr_in bound{};
    socklen_t length = sizeof bound;
    getsockname(reservation.get(), reinterpret_cast<sockaddr*>(&bound), &length);
    place.port = ntohs(bound.sin_port);
  }

  std::future<absl::StatusOr<PeerSockets>> arrive(int rank, int size = 3,
                                                  Clock::duration timeout = kLong) {
    return std::async(std::launch::async, meet, Launch{.rank = rank, .worldSize = size}, place,
                      timeout);
  }

  // Closed if nothing listens.
  FileDescriptor knock() const {
    const SocketAddress address = resolve(place).value().front();
    FileDescriptor socket(::socket(address.storage.ss_family, SOCK_STREAM, 0));
    if (connect(socket.get(), address.get(), address.length) != 0) return FileDescriptor();
    return socket;
  }

  MeetingPlace place;
  FileDescriptor reservation;
};

TEST_P(Meeting, AdmitsTheRanksOfTheRunAndNothingElse) {
  auto early = arrive(2);
  auto host = arrive(0);
  const auto second = early.get();
  ASSERT_OK(second);
  const FileDescriptor silent = knock();
  const FileDescriptor babbler = knock();
  ASSERT_OK(babbler.write(asBytes(std::string(100, 'x')), "the socket"));
  EXPECT_TRUE(failsWith(arrive(2).get(), {"rank 2 was turned away"}));
  EXPECT_TRUE(failsWith(arrive(1, 4).get(), {"rank 1 was turned away"}));
  EXPECT_TRUE(failsWith(arrive(0).get(), {"rank 0 cannot listen", "MESHWRIGHT_PORT"}));
  if (GetParam()) {
    EXPECT_TRUE(
        failsWith(meet({.rank = 1, .worldSize = 3}, {place.host, place.port, "other"}, kLong),
                  {"turned away", "127.0.0.1 port"}));
  }
  const auto first = arrive(1).get();
  ASSERT_OK(first);
  EXPECT_THAT(host.get().value(), testing::ElementsAre(testing::Key(1), testing::Key(2)));
  EXPECT_FALSE(knock().isOpen()) << "rank 0 still listens";
}

TEST_P(Meeting, TimesOutNamingWhoIsMissing) {
  EXPECT_TRUE(failsWith(arrive(1, 3, 30ms).get(), {"rank 1 waited 0.03 s for rank 0"}));
  EXPECT_TRUE(failsWith(arrive(0, 3, 30ms).get(), {"rank 0 waited 0.03 s for ranks 1, 2"}));
}

INSTANTIATE_TEST_SUITE_P(Sockets, Meeting, testing::Bool(),
                         [](const auto& test) { return test.param ? "Tcp" : "Local"; });

}  // namespace
}  // namespace meshwright
