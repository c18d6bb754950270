// The ranks write files under names that the folder's manifest does not use. Replacing the manifest
// then switches to the new checkpoint in one rename.
//
// Only the session's thread talks to other processes. In the background, the first process learns
// that another's shard is whole from its name in the folder.
#include "runtime/checkpoint/writer.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <thread>

#include "runtime/checkpoint/divergence.h"
#include "runtime/checkpoint/shard_file.h"
#include "runtime/program/data_type.h"
#include "runtime/support/errors.h"
#include "runtime/support/host.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::string_view kSaving = "saving the checkpoint";
// Where no thread can be had, the work is done when its result is asked for.
constexpr std::launch kInBackground = std::launch::async | std::launch::deferred;

// The other processes of this machine are about to take as much, and none sees the others' yet.
bool fitsInMemory(uint64_t bytes, int processes) {
  constexpr int kMostNeighbours = 16;
  const std::optional<uint64_t> available = availableMemory();
  return !available || bytes * std::min(processes, kMostNeighbours) <= *available / 2;
}

absl::Status onSavingRank(int rank, const Session& session, const absl::Status& status) {
  if (session.program().world_size() == 1 || absl::IsCancelled(status)) return status;
  return withPrefix(status, absl::StrCat("rank ", rank, " failed in ", kSaving, ": "));
}

}  // namespace

struct CheckpointWriter::Save {
  absl::Status noting(absl::Status status) {
    if (!status.ok()) hasFailed = true;
    return status;
  }

  absl::Status commitOnceWritten(const std::string& folder, int64_t keep, RunInFolder& run) const {
    absl::Status written;
    for (const auto& [rank, write] : writes) written.Update(write.get());
    MW_RETURN_IF_ERROR(written);
    for (auto pause = 1ms;; pause = std::min(2 * pause, 100ms)) {
      MW_RETURN_IF_ERROR(claim.checkIsHeld());
      const bool isLastLook = othersHaveStopped;
      const std::set<std::string> finished = claim.finishedShards();
      const auto missing = std::ranges::find_if(manifest.headerChecksums, [&](const auto& entry) {
        return !finished.contains(entry.first);
      });
      if (missing == manifest.headerChecksums.end()) return claim.commit(manifest, keep, run);
      if (isLastLook) {
        return invalidInput("rank 0 cannot see '", (fs::path(folder) / missing->first).string(),
                            "', which another rank wrote; save to a file system that all the ",
                            "machines share");
      }
      std::this_thread::sleep_for(pause);
    }
  }

  // Refines the Activity::Scope of a rank that waits for the background.
  void operator()(Sighting& seen) const {
    seen.usesFile = true;
    seen.progress += partsWritten;
  }

  FolderClaim claim;  // These two are the first process's.
  Manifest manifest;
  std::map<int, ShardFile> files;  // Of the local ranks.
  std::atomic<bool> othersHaveStopped = false;
  std::atomic<bool> hasFailed = false;
  std::atomic<uint64_t> partsWritten = 0;
  std::map<int, std::shared_future<absl::Status>> writes;
  std::future<absl::Status> commit;
};

CheckpointWriter::CheckpointWriter(std::string folder, Session& session, int64_t keep,
                                   std::shared_ptr<RunInFolder> run)
    : folder_(std::move(folder)),
      session_(session),
      keep_(keep),
      run_(std::move(run)),
      plan_(planSave(session.program())) {}

CheckpointWriter::~CheckpointWriter() {
  if (!underWay_) return;
  const bool hasWritten = awaitWrites(*underWay_).ok();
  if (!underWay_->commit.valid()) return;
  if (hasWritten) underWay_->commit.wait_for(givesUp_ != nullptr && *givesUp_ ? 250ms : 1s);
  conclude(*underWay_).IgnoreError();
}

absl::Status CheckpointWriter::awaitWrites(const Save& save) {
  absl::Status status;
  for (const auto& [rank, write] : save.writes) {
    const Activity::Scope waiting(session_.transport().activityOf(rank), kSaving, save);
    status.Update(onSavingRank(rank, session_, write.get()));
  }
  return status;
}

// The first process's last step, once no other is writing.
absl::Status CheckpointWriter::conclude(Save& save) {
  const Activity::Scope waiting(session_.transport().activityOf(0), kSaving, save);
  save.othersHaveStopped = true;
  const absl::Status status = save.commit.get();
  if (!status.ok()) save.claim.discard();
  return onSavingRank(0, session_, status);
}

absl::Status CheckpointWriter::capture(Save& save, bool snapshots) {
  const int64_t generation = save.manifest.generation;
  const auto proceed = [this, &save] {
    ++save.partsWritten;
    if (givesUp_ == nullptr || !*givesUp_) return absl::OkStatus();
    return absl::CancelledError(
        absl::StrCat("interrupted while saving step ", save.manifest.steps));
  };
  uint64_t bytes = 0;
  for (int rank : session_.transport().localRanks()) {
    if (!plan_.shards.contains(rank)) continue;
    save.files.try_emplace(rank, fs::path(folder_) / shardName(generation, rank), proceed);
    bytes += shardBytes(plan_, rank);
  }
  snapshots = snapshots && fitsInMemory(bytes, session_.processes().size());
  // On a file system that is not shared, this leads to the clearer error of the two.
  std::error_code ignored;
  fs::create_directories(folder_, ignored);
  FirstError error;
  const auto captureRank = [&](Executor& executor) {
    const int rank = executor.rank();
    if (const auto file = save.files.find(rank); file != save.files.end()) {
      const auto usesFile = [](Sighting& seen) { seen.usesFile = true; };
      const Activity::Scope writing(executor.activity(), kSaving, usesFile);
      error.record(onSavingRank(rank, session_, file->second.capture(plan_, executor, snapshots)));
    }
    return absl::OkStatus();
  };
  MW_RETURN_IF_ERROR(session_.onEveryRank(captureRank, kSaving));
  return session_.processes().agree(error.status(), kSaving);
}

// Completes the first process's manifest with the checksums that the ranks have computed.
absl::Status CheckpointWriter::describe(Save& save) {
  std::string own;
  for (const auto& [rank, file] : save.files) {
    own += asText(std::as_bytes(std::span(file.checksums())));
  }
  MW_ASSIGN_OR_RETURN(const auto texts, session_.processes().gather(std::move(own), kSaving));
  if (!session_.processes().isFirst()) return absl::OkStatus();
  std::string all;
  for (const std::string& text : texts) all += text;
  std::string_view rest = all;
  const auto next = [&] {
    uint32_t value = 0;
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(&value), sizeof value));
    return value;
  };
  Manifest& manifest = save.manifest;
  manifest.tensors = plan_.tensors;
  for (const auto& [rank, shard] : plan_.shards) {
    const std::string file = shardName(manifest.generation, rank);
    manifest.headerChecksums[file] = next();
    for (const auto& [name, entry] : shard) {
      Manifest::Tensor& tensor = manifest.tensors[entry.saved];
      Manifest::Piece& piece = tensor.pieces[entry.piece];
      piece.file = file;
      piece.checksums.resize(
          blockCount(piece.portion.elements() * byteWidth(tensor.type), manifest.blockBytes));
      std::ranges::generate(piece.checksums, next);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckpointWriter::checkInfinities(const Save& save) {
  using Count = std::array<int64_t, 2>;  // A tensor of the plan, and its infinities in one file.
  std::string own;
  for (const auto& [rank, file] : save.files) {
    for (const auto& [saved, infinities] : file.infinities()) {
      const Count count = {static_cast<int64_t>(saved), infinities};
      own += asText(std::as_bytes(std::span(count)));
    }
  }
  ProcessGroup& processes = session_.processes();
  MW_ASSIGN_OR_RETURN(const auto texts, processes.gather(std::move(own), kSaving));
  if (!processes.isFirst()) return processes.agree(absl::OkStatus(), kSaving);
  std::map<std::string, int64_t> infinities;
  for (std::string_view rest : texts) {
    while (!rest.empty()) {
      Count count{};
      rest.remove_prefix(rest.copy(reinterpret_cast<char*>(count.data()), sizeof count));
      const Manifest::Tensor& tensor = plan_.tensors[count[0]];
      // A master speaks for its parameter, which may just have been rounded up.
      if (std::ranges::count(plan_.tensors, tensor.name, &Manifest::Tensor::masterOf) > 0) continue;
      const std::string& name = tensor.masterOf.empty() ? tensor.name : tensor.masterOf;
      if (!trusted_.contains(name)) infinities[name] += count[1];
    }
  }
  return processes.agree(checkNoNewInfinities(save.manifest, infinities, folder_, *run_), kSaving);
}

absl::Status CheckpointWriter::start(bool snapshots) {
  MW_RETURN_IF_ERROR(finish());
  MW_RETURN_IF_ERROR(session_.checkStateIsWhole());
  ProcessGroup& processes = session_.processes();
  const Activity::Scope saving(processes.activity(), kSaving);
  auto owner = std::make_unique<Save>();
  Save& save = *owner;
  absl::StatusOr<FolderClaim> claim = FolderClaim();
  if (processes.isFirst()) claim = FolderClaim::take(folder_, *run_);
  MW_RETURN_IF_ERROR(processes.agree(claim.status(), kSaving));
  save.claim = *std::move(claim);
  save.manifest = {.generation = save.claim.generation(),
                   .steps = session_.progress().steps,
                   .firstStep = run_->firstStep,
                   .dataPosition = session_.progress().dataPosition,
                   .dataOrder = session_.progress().dataOrder,
                   .blockBytes = kChecksumBlockBytes};
  absl::Status status = processes.broadcast(
      0, std::as_writable_bytes(std::span(&save.manifest.generation, 1)), kSaving);
  if (status.ok()) status = capture(save, snapshots);
  if (status.ok()) status = describe(save);
  if (status.ok()) status = checkInfinities(save);
  if (!status.ok()) {
    if (processes.isFirst()) save.claim.discard();
    return status;
  }
  for (auto& [rank, file] : save.files) {
    save.writes[rank] =
        std::async(kInBackground, [&save, own = &file] { return save.noting(own->complete()); });
  }
  if (processes.isFirst()) {
    save.commit = std::async(kInBackground, [this, &save] {
      return save.noting(save.commitOnceWritten(folder_, keep_, *run_));
    });
  }
  underWay_ = std::move(owner);
  return absl::OkStatus();
}

bool CheckpointWriter::hasFailed() const { return underWay_ && underWay_->hasFailed; }

absl::Status CheckpointWriter::finish() {
  if (!underWay_) return absl::OkStatus();
  const std::unique_ptr<Save> save = std::move(underWay_);
  ProcessGroup& processes = session_.processes();
  absl::Status status = processes.agree(awaitWrites(*save), kSaving);
  if (processes.isFirst()) status.Update(conclude(*save));
  const absl::Status agreed = processes.agree(status, kSaving);
  return status.ok() ? agreed : status;
}

absl::Status CheckpointWriter::save() {
  MW_RETURN_IF_ERROR(start(/*snapshots=*/false));
  return finish();
}

uint64_t CheckpointWriter::checkpointBytes() const {
  uint64_t bytes = 0;
  for (const auto& [rank, shard] : plan_.shards) bytes += shardBytes(plan_, rank);
  return bytes;
}

absl::Status saveCheckpoint(const std::string& folder, Session& session, int64_t keep) {
  return CheckpointWriter(folder, session, keep).save();
}

}  // namespace meshwright
