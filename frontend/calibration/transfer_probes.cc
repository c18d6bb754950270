#include "frontend/calibration/transfer_probes.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <numeric>

#include "frontend/calibration/library_probes.h"
#include "runtime/comm/in_process.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/support/first_error.h"
#include "runtime/support/status_macros.h"
#include "runtime/support/thread_pool.h"

namespace meshwright::planner {
namespace {

using program::Start;
using Seconds = std::chrono::duration<double>;

Collective collectiveOf(Start::Kind kind, int64_t bytes, int ranks) {
  Collective collective{.kind = kind, .members = std::vector<int>(ranks), .type = program::F32};
  std::iota(collective.members.begin(), collective.members.end(), 0);
  const int64_t count = bytes / static_cast<int64_t>(sizeof(float));
  if (kind == Start::ALL_REDUCE) {
    collective.counts = {count};
  } else if (kind != Start::SEND_RECV) {
    collective.counts.assign(ranks, count / ranks);
  }
  for (int sender = 0; kind == Start::SEND_RECV && sender < ranks; ++sender) {
    program::Piece& piece = collective.pieces.emplace_back();
    piece.set_sender(sender);
    piece.set_receiver((sender + 1) % ranks);
    piece.set_count(count);
  }
  return collective;
}

/// Ranks with a source and a destination each, which repeat a transfer until its time is known.
class Team {
 public:
  absl::Status initialize(const program::Program& program, int ranks, bool spin,
                          int64_t mostBytes) {
    mostBytes_ = mostBytes;
    transport_ = createInProcessTransport({.worldSize = ranks, .spin = spin});
    MW_ASSIGN_OR_RETURN(pool_, ThreadPool::create(ranks, /*spin=*/false));
    MW_ASSIGN_OR_RETURN(devices_, cpu::createDevices(program, std::vector<int>(ranks), {}));
    for (int rank = 0; rank < ranks; ++rank) {
      MW_ASSIGN_OR_RETURN(communicators_.emplace_back(),
                          transport_->connect(rank, *devices_[rank]));
      MW_ASSIGN_OR_RETURN(arenas_.emplace_back(), devices_[rank]->allocateArena(2 * mostBytes));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<double> secondsOf(Start::Kind kind, int64_t bytes) {
    std::vector<Collective> collectives;
    std::vector<std::unique_ptr<Transfer>> transfers;
    for (int rank = 0; rank < pool_->size(); ++rank) {
      Collective& collective = collectives.emplace_back(collectiveOf(kind, bytes, pool_->size()));
      collective.source = arenas_[rank];
      collective.destination = arenas_[rank] + (kind == Start::ALL_REDUCE ? 0 : mostBytes_);
      MW_ASSIGN_OR_RETURN(transfers.emplace_back(), communicators_[rank]->prepare(collective));
    }

    lastRun_ = kMostRuns;
    FirstError error;
    pool_->onEveryThread(
        [&](int rank) { error.record(repeat(rank, *transfers[rank], collectives[rank], bytes)); });
    MW_RETURN_IF_ERROR(error.status());
    return seconds_;
  }

 private:
  static constexpr int kLeastRuns = 3;
  static constexpr int kMostRuns = 200;
  static constexpr Seconds kEnoughTime{2e-3};

  /// As in a step, a rank writes its source and then reads its result. Much of a transfer's cost
  /// shows only there, as lines that come back from another core's cache.
  absl::Status repeat(int rank, Transfer& transfer, const Collective& collective, int64_t bytes) {
    constexpr int64_t kLine = 64;
    const auto touch = [&] {
      const volatile std::byte* result = collective.destination;
      for (int64_t offset = 0; offset < bytes; offset += kLine)
        std::ignore = std::byte{result[offset]};
      std::memset(collective.source, 0, bytes);
    };
    std::vector<double> alone;
    std::vector<double> together;
    for (int run = 0; run < kLeastRuns; ++run) {
      const Clock::time_point begin = Clock::now();
      touch();
      alone.push_back(Seconds(Clock::now() - begin).count());
    }
    const Clock::time_point first = Clock::now();
    for (int run = 1; run <= lastRun_; ++run) {
      const Clock::time_point begin = Clock::now();
      // The others see this before they finish the run.
      if (rank == 0 && run >= kLeastRuns && begin - first > kEnoughTime) lastRun_ = run;
      MW_RETURN_IF_ERROR(transfer.start());
      MW_RETURN_IF_ERROR(transfer.wait());
      touch();
      if (run > 1) together.push_back(Seconds(Clock::now() - begin).count());
    }
    if (rank == 0) seconds_ = std::max(median(together) - median(alone), median(together) / 4);
    return absl::OkStatus();
  }

  int64_t mostBytes_ = 0;
  std::unique_ptr<Transport> transport_;
  std::unique_ptr<ThreadPool> pool_;
  std::vector<std::unique_ptr<Device>> devices_;
  std::vector<std::unique_ptr<Communicator>> communicators_;
  std::vector<DeviceAddress> arenas_;
  std::atomic<int> lastRun_ = 0;
  double seconds_ = 0;
};

}  // namespace

absl::Status measureTransfers(const program::Program& program, plan::Cluster& cluster) {
  constexpr std::array kKinds{Start::ALL_REDUCE, Start::ALL_GATHER, Start::REDUCE_SCATTER,
                              Start::SEND_RECV};
  constexpr int kRounds = 5;
  constexpr double kMicroseconds = 1e6;
  const std::vector<double> sizes{64, 4 << 10, 64 << 10, 1 << 20, 4 << 20};
  const int cores = cluster.devices_per_node();
  Team pair;
  MW_RETURN_IF_ERROR(pair.initialize(program, 2, cores > 1, std::lround(sizes.back())));
  std::vector<std::vector<double>> rounds(kKinds.size() * sizes.size());
  for (int round = 0; round < kRounds; ++round) {
    for (size_t point = 0; point < rounds.size(); ++point) {
      MW_ASSIGN_OR_RETURN(
          rounds[point].emplace_back(),
          pair.secondsOf(kKinds[point / sizes.size()], std::lround(sizes[point % sizes.size()])));
    }
  }
  plan::Cluster::Cpu& cpu = *cluster.mutable_cpu();
  for (size_t point = 0; std::vector<double>& seconds : rounds) {
    if (point % sizes.size() == 0) {
      *cpu.add_table() =
          emptyTable(TableId::AllReduce + static_cast<int>(point / sizes.size()), {sizes});
    }
    // A round this much slower than the best is one in which the peer had lost its core.
    constexpr double kMostSpread = 6;
    const double best = std::ranges::min(seconds);
    std::erase_if(seconds, [&](double each) { return each > kMostSpread * best; });
    cpu.mutable_table()->rbegin()->add_us(static_cast<float>(median(seconds) * kMicroseconds));
    ++point;
  }
  const auto& exchanges = cpu.table().rbegin()->us();
  cluster.mutable_within_node()->set_latency_us(*exchanges.begin());
  cluster.mutable_within_node()->set_gb_per_s(sizes.back() / *exchanges.rbegin() / 1e3);

  // Two ranks to a core wake once each in a run.
  constexpr int kMostCrowd = 8;
  Team crowd;
  const int64_t smallest = std::lround(sizes.front());
  MW_RETURN_IF_ERROR(crowd.initialize(program, std::min(2 * cores, kMostCrowd), false, smallest));
  MW_ASSIGN_OR_RETURN(const double crowded, crowd.secondsOf(Start::ALL_REDUCE, smallest));
  cpu.set_wake_us(cores > 1 ? crowded * kMicroseconds / 2 : 0);
  return absl::OkStatus();
}

}  // namespace meshwright::planner
