#include "runtime/launch/children.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <map>
#include <new>
#include <set>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "runtime/comm/process_group.h"
#include "runtime/launch/socket_address.h"

namespace meshwright {
namespace {

using ChildWork = absl::FunctionRef<absl::Status(int, PeerSockets)>;

// `timeout` signals both a process and its group, which must not cut a save short.
constexpr std::chrono::seconds kEcho(1);

// In memory that the children share with their parent, so that the user gets one message.
struct SharedFailure {
  void record(const absl::Status& status) {
    if (!status.ok() && !isSet.exchange(true)) {
      encodeStatus(status).copy(text.data(), text.size() - 1);
    }
  }

  std::atomic<bool> isSet = false;
  std::array<char, 8192> text{};
  std::atomic<bool> isAnyDone = false;
};

// In a child.
SharedFailure* parentsRecord = nullptr;

absl::Status cannotStart(int count) {
  const std::string cause = std::strerror(errno);
  return absl::ResourceExhaustedError(absl::StrCat("cannot start ", count, " processes: ", cause,
                                                   "; raise the limits (ulimit -u and -n)"));
}

// Holds back the signals that the parent waits for, from before the first child exists.
class HeldSignals {
 public:
  HeldSignals() {
    sigemptyset(&held_);
    sigaddset(&held_, SIGCHLD);
    for (int signal : {SIGINT, SIGTERM, SIGUSR1}) {
      struct sigaction action{};
      sigaction(signal, nullptr, &action);
      if (action.sa_handler != SIG_IGN) sigaddset(&held_, signal);
    }
    pthread_sigmask(SIG_BLOCK, &held_, &before_);
    // If it were ignored, the children's statuses would be lost.
    std::signal(SIGCHLD, SIG_DFL);
  }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals() { release(); }

  void release() const { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }
  // Negative if none comes in a short while.
  int next() const {
    const timespec tick{.tv_nsec = 100'000'000};
    return sigtimedwait(&held_, nullptr, &tick);
  }

 private:
  sigset_t held_{};
  sigset_t before_{};
};

class Supervisor {
 public:
  explicit Supervisor(SharedFailure& failure) : failure_(failure) {}

  absl::Status start(int count, ChildWork work) {
    makeRoomForSockets(2 * count);
    std::vector<PeerSockets> sockets(count);
    for (int rank = 1; rank < count; ++rank) {
      std::array<int, 2> ends{};
      if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        return cannotStart(count);
      }
      sockets[0][rank] = FileDescriptor(ends[0]);
      sockets[rank][0] = FileDescriptor(ends[1]);
    }
    std::fflush(nullptr);
    const pid_t parent = getpid();
    for (int rank = 0; rank < count; ++rank) {
      const pid_t child = fork();
      if (child < 0) return cannotStart(count);
      if (child == 0) {
        PeerSockets own = std::move(sockets[rank]);
        sockets.clear();
        beChild(parent, rank, std::move(own), work);
      }
      running_[child] = rank;
    }
    return absl::OkStatus();
  }

  absl::Status supervise(Clock::duration grace, std::optional<Clock::duration> timeout) {
    std::optional<Clock::time_point> failedAt;
    std::optional<Clock::time_point> doneAt;
    std::optional<Clock::time_point> interruptedAt;
    while (reap(), !running_.empty()) {
      const Clock::time_point now = Clock::now();
      if (!failedAt && hasFailed()) failedAt = now;
      if (!doneAt && failure_.isAnyDone) doneAt = now;
      if (failedAt && now - *failedAt >= grace) killAll();
      if (doneAt && timeout && now - *doneAt >= std::max(*timeout, kLeastSilence)) {
        failure_.record(exitError(runningRanks(), *timeout));
        killAll();
      }
      const int signal = signals_.next();
      if (signal < 0 || signal == SIGCHLD) continue;
      if (!interruptedAt) {
        interruptedAt = Clock::now();
        for (const auto& [child, rank] : running_) kill(child, signal);
      } else if (signal == SIGINT || Clock::now() - *interruptedAt > kEcho) {
        death_.Update(absl::CancelledError("interrupted twice, so the ranks were killed"));
        killAll();
      }
    }
    absl::Status told = decodeStatus(failure_.text.data());
    if (death_.ok()) return told;
    // The others know where it was, and only this process how it died.
    if (!absl::IsUnavailable(told)) return death_;
    return absl::AbortedError(absl::StrCat(death_.message(), "\n  ", told.message()));
  }

  void killAll() {
    for (const auto& [child, rank] : running_) killChild(child);
  }

 private:
  [[noreturn]] void beChild(pid_t parent, int rank, PeerSockets sockets, ChildWork work) {
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(1);
    signals_.release();
    parentsRecord = &failure_;
    setLastResort([](const absl::Status& failure) {
      parentsRecord->record(failure);
      _exit(1);
    });
    absl::Status status;
    try {
      status = work(rank, std::move(sockets));
    } catch (const std::bad_alloc&) {
      status = absl::ResourceExhaustedError(
          absl::StrCat("rank ", rank, " ran out of memory; raise the limit, or free some"));
    }
    failure_.record(status);
    if (status.ok()) failure_.isAnyDone = true;
    // Not _exit: profilers write their results in exit handlers.
    std::exit(status.ok() ? 0 : 1);
  }

  bool hasFailed() const { return failure_.isSet || !death_.ok(); }

  std::vector<int> runningRanks() const {
    std::vector<int> ranks;
    ranks.reserve(running_.size());
    for (const auto& [child, rank] : running_) ranks.push_back(rank);
    std::ranges::sort(ranks);
    return ranks;
  }

  void killChild(pid_t child) {
    killed_.insert(child);
    kill(child, SIGKILL);
  }

  void reap() {
    std::erase_if(running_, [&](const auto& entry) {
      const auto [child, rank] = entry;
      int status = 0;
      if (waitpid(child, &status, WNOHANG | (hasFailed() ? WUNTRACED : 0)) == 0) return false;
      // It would make no use of its grace.
      if (WIFSTOPPED(status)) {
        killChild(child);
        return false;
      }
      if (WIFSIGNALED(status) && !killed_.contains(child)) {
        death_.Update(absl::AbortedError(absl::StrCat("rank ", rank, " was ended by signal ",
                                                      WTERMSIG(status), " (",
                                                      strsignal(WTERMSIG(status)), ")")));
      } else if (status != 0) {
        failure_.record(absl::AbortedError(
            absl::StrCat("rank ", rank, " ended with status ", WEXITSTATUS(status))));
      }
      return true;
    });
  }

  SharedFailure& failure_;
  const HeldSignals signals_;
  std::map<pid_t, int> running_;  // The rank of each child.
  absl::Status death_;
  std::set<pid_t> killed_;
};

}  // namespace

absl::Status runInChildren(int count, Clock::duration grace, std::optional<Clock::duration> timeout,
                           ChildWork work) {
  void* memory = mmap(nullptr, sizeof(SharedFailure), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return cannotStart(count);
  const absl::Cleanup unmap = [&] { munmap(memory, sizeof(SharedFailure)); };
  Supervisor supervisor(*new (memory) SharedFailure());
  absl::Status status = supervisor.start(count, work);
  if (!status.ok()) supervisor.killAll();
  status.Update(supervisor.supervise(grace, timeout));
  return status;
}

}  // namespace meshwright
