#include "runtime/comm/mpi_link.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <future>
#include <map>
#include <numeric>
#include <set>
#include <thread>

#include "absl/strings/str_cat.h"
#include "runtime/comm/mpi_plugin.h"
#include "runtime/comm/process_group.h"
#include "runtime/comm/stalls.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

using namespace std::chrono_literals;

absl::Status check(const char* error) {
  if (error == nullptr) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(
      "MPI failed: ", error, "; see that all ranks are alive, with the same program and options"));
}

absl::StatusOr<const MeshwrightMpi*> loadPlugin() {
  std::error_code error;
  constexpr const char* kName = "libmeshwright_mpi.so";
  std::string path =
      std::filesystem::read_symlink("/proc/self/exe", error).parent_path().parent_path() / "lib" /
      kName;
  // In another program, such as Python, the runtime's library finds it through its run path.
  if (!std::filesystem::exists(path, error)) path = kName;
  // An MPI's own plugins expect its symbols to be global.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, "meshwrightMpi");
  if (entry == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot load the MPI plugin: ", dlerror(),
        "; put your MPI's libraries on LD_LIBRARY_PATH, build Meshwright where CMake finds that "
        "MPI, or run without this launcher"));
  }
  const MeshwrightMpi* mpi = reinterpret_cast<decltype(&meshwrightMpi)>(entry)();
  if (mpi->version == kMeshwrightMpiVersion) return mpi;
  return absl::FailedPreconditionError(absl::StrCat(
      "the MPI plugin '", path, "' has version ", mpi->version, ", and this runtime needs ",
      kMeshwrightMpiVersion, "; build both from the same release"));
}

// Starting and ending MPI block without limit and must share a thread, so they get their own.
struct Lifetime {
  void run(const MeshwrightMpi& mpi) {
    started.set_value(check(mpi.initialize(&rank, &size, &largestTag)));
    if (shouldEnd.get_future().get()) ended.set_value(check(mpi.finalize()));
  }

  int rank = 0;
  int size = 0;
  int largestTag = 0;
  std::promise<absl::Status> started;
  std::promise<bool> shouldEnd;
  std::promise<absl::Status> ended;
};

class MpiLink final : public Link {
 public:
  MpiLink(const MeshwrightMpi& mpi, const MpiOptions& options) : mpi_(mpi), options_(options) {}

  ~MpiLink() override {
    if (!isClosed_) lifetime_->shouldEnd.set_value(false);
  }

  absl::Status open() {
    std::thread([lifetime = lifetime_, &mpi = mpi_] { lifetime->run(mpi); }).detach();
    MW_RETURN_IF_ERROR(awaitAll(lifetime_->started, "start"));
    if (lifetime_->rank != options_.rank || lifetime_->size != options_.worldSize) {
      return absl::FailedPreconditionError(absl::StrCat(
          "the launcher made this process rank ", options_.rank, " of ", options_.worldSize,
          ", and MPI says ", lifetime_->rank, " of ", lifetime_->size,
          "; use the mpirun of the MPI that Meshwright was built with, or srun --mpi=pmix"));
    }
    MW_RETURN_IF_ERROR(listen());
    return check(mpi_.post(0, heard_.data(), kNoticeBytes, -1, failureTag(), &hearing_));
  }

  int tagCount() const override { return newsTag(); }

  absl::Status post(Message& message) override {
    for (std::span rest = message.bytes; !rest.empty();) {
      const size_t length = std::min(rest.size(), options_.mostMessageBytes);
      MW_RETURN_IF_ERROR(check(mpi_.post(message.isSend, rest.data(), static_cast<int>(length),
                                         message.peer, message.tag, &message.pending)));
      rest = rest.subspan(length);
    }
    return absl::OkStatus();
  }

  absl::Status progress() override {
    const char* error = mpi_.progress();
    return hearing_ == 0 ? decodeStatus(heard_.data()) : check(error);
  }

  // MPI can only be polled. Yielding costs little where the core is free, and lets a peer that
  // shares it run; sleeping adds a small fraction to a wait that is already long.
  void idle(Clock::duration waited) override {
    if (waited < 500us) return std::this_thread::yield();
    std::this_thread::sleep_for(std::min<Clock::duration>(waited / 32, 1ms));
  }

  void noteDeath(int peer) override { deadPeer_ = peer; }

  void tell(int peer, std::string_view news) override {
    Letter& letter = outboxes_[peer];
    if (letter.pending > 0) return;
    letter.page.sender = options_.rank;
    letter.page.bytes = news.copy(letter.page.text.data(), letter.page.text.size());
    mpi_.post(1, &letter.page, sizeof letter.page, peer, newsTag(), &letter.pending);
  }

  absl::Status hear(absl::FunctionRef<void(int, std::string_view)> listener) override {
    MW_RETURN_IF_ERROR(readNews(listener));
    return progress();
  }

  void announce(const absl::Status& failure) override {
    encodeStatus(failure).copy(told_.data(), kNoticeBytes - 1);
    for (const int peer : neighbours()) {
      if (peer != deadPeer_)
        mpi_.post(1, told_.data(), kNoticeBytes, peer, failureTag(), &telling_);
    }
    const Clock::time_point begin = Clock::now();
    for (; telling_ > 0 && Clock::now() < begin + 1s; idle(Clock::now() - begin)) mpi_.progress();
  }

  absl::Status close() override {
    MW_RETURN_IF_ERROR(exchangeFarewells());
    isClosed_ = true;
    lifetime_->shouldEnd.set_value(true);
    return awaitAll(lifetime_->ended, "end");
  }

 private:
  // Short enough to be sent without waiting for the receiver.
  static constexpr int kNoticeBytes = 2048;

  struct Letter {
    struct {
      int32_t sender = 0;
      uint32_t bytes = 0;  // A sender's last has none.
      std::array<char, kMostNewsBytes> text{};
    } page;
    int pending = 0;
  };

  int failureTag() const { return lifetime_->largestTag; }
  int newsTag() const { return failureTag() - 1; }

  std::vector<int> neighbours() const {
    if (options_.rank != 0) return {0};
    std::vector<int> others(options_.worldSize - 1);
    std::iota(others.begin(), others.end(), 1);
    return others;
  }

  absl::Status listen() {
    return check(mpi_.post(0, &inbox_.page, sizeof inbox_.page, -1, newsTag(), &inbox_.pending));
  }

  absl::Status readNews(absl::FunctionRef<void(int, std::string_view)> listener) {
    while (true) {
      MW_RETURN_IF_ERROR(check(mpi_.progress()));
      if (inbox_.pending > 0) return absl::OkStatus();
      const auto& [sender, bytes, text] = inbox_.page;
      if (bytes == 0) {
        departed_.insert(sender);
      } else {
        listener(sender, {text.data(), std::min<size_t>(bytes, text.size())});
      }
      MW_RETURN_IF_ERROR(listen());
    }
  }

  // MPI may not end while a message is on its way, and news is not counted.
  absl::Status exchangeFarewells() {
    std::vector<int> untold = neighbours();
    std::vector<int> late = untold;
    for (const Clock::time_point begin = Clock::now();; idle(Clock::now() - begin)) {
      MW_RETURN_IF_ERROR(readNews([](int, std::string_view) {}));
      std::erase_if(late, [&](int peer) {
        return departed_.contains(peer) && !std::ranges::binary_search(untold, peer) &&
               outboxes_[peer].pending == 0;
      });
      if (late.empty()) return absl::OkStatus();
      std::erase_if(untold, [&](int peer) {
        const bool isFree = outboxes_[peer].pending == 0;
        tell(peer, "");
        return isFree;
      });
      if (options_.timeout && Clock::now() - begin > *options_.timeout) {
        return timeoutError(options_.rank, late, *options_.timeout, "the end of the run");
      }
    }
  }

  absl::Status awaitAll(std::promise<absl::Status>& promise, std::string_view action) const {
    std::future<absl::Status> result = promise.get_future();
    if (!options_.timeout || result.wait_for(*options_.timeout) == std::future_status::ready) {
      return result.get();
    }
    return absl::DeadlineExceededError(
        absl::StrCat("rank ", options_.rank, " waited ", formatSeconds(*options_.timeout),
                     " for the other ranks to ", action,
                     " MPI; look for a rank that does not say so too, or if it is only slow, raise "
                     "the timeout"));
  }

  const MeshwrightMpi& mpi_;
  const MpiOptions options_;
  const std::shared_ptr<Lifetime> lifetime_ = std::make_shared<Lifetime>();
  std::array<char, kNoticeBytes> heard_{};
  std::array<char, kNoticeBytes> told_{};
  Letter inbox_;
  std::map<int, Letter> outboxes_;
  std::set<int> departed_;
  std::optional<int> deadPeer_;
  int hearing_ = 0;
  int telling_ = 0;
  bool isClosed_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Link>> openMpiLink(const MpiOptions& options) {
  MW_ASSIGN_OR_RETURN(const MeshwrightMpi* mpi, loadPlugin());
  auto link = std::make_unique<MpiLink>(*mpi, options);
  MW_RETURN_IF_ERROR(link->open());
  return link;
}

}  // namespace meshwright
