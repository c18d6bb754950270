#include "runtime/checkpoint/claim.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_join.h"
#include "runtime/io/checksums.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

namespace fs = std::filesystem;

int64_t nextGeneration(const fs::path& folder, const FolderMark& mark) {
  int64_t last = mark.generation;
  for (const std::string& name : fileNamesIn(folder)) {
    last = std::max(last, generationOf(name).value_or(0));
  }
  return last + 1;
}

void removeSaves(const fs::path& folder, absl::FunctionRef<bool(int64_t generation)> isUnused) {
  for (const std::string& name : fileNamesIn(folder)) {
    const std::optional<int64_t> generation = generationOf(name);
    if (generation && isUnused(*generation)) unlink((folder / name).c_str());
  }
}

// An empty one if the folder has none.
absl::StatusOr<Manifest> earlierManifest(const std::string& folder) {
  absl::StatusOr<Manifest> manifest = readManifest(fs::path(folder) / kManifestName);
  if (manifest.ok()) return manifest;
  if (absl::IsNotFound(manifest.status())) return Manifest();
  return invalidInput("will not save over what '", folder, "' holds: ", manifest.status().message(),
                      "; move that file away, or save to another folder");
}

absl::Status anotherRunSavesIn(const fs::path& folder) {
  return absl::FailedPreconditionError(absl::StrCat(
      "another run has saved in '", folder.string(),
      "' since this one last looked, or has taken it over, so this save is given up and that ",
      "run's checkpoints are kept; give each run a folder of its own, or resume from this one "
      "again"));
}

absl::Status anotherRunHasRestartedIn(const fs::path& folder) {
  return absl::FailedPreconditionError(
      absl::StrCat("another run has taken over '", folder.string(),
                   "' with --resume, so this save is given up; give each run a folder of its own"));
}

absl::Status createFolder(const fs::path& folder, bool& isNew) {
  std::error_code error;
  isNew = fs::create_directories(folder, error);
  if (!error) return absl::OkStatus();
  return invalidInput("cannot create the folder '", folder.string(), "': ", error.message());
}

FileDescriptor createNewFile(const fs::path& path) {
  constexpr mode_t kMode = 0666;
  return FileDescriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kMode));
}

absl::Status checkIsAsSeen(const fs::path& folder, const FolderMark& mark, const FolderMark& seen) {
  // That checkpoints have been taken away is no sign of another run.
  const bool hasOtherNewest = mark.newestChecksum && mark.newestChecksum != seen.newestChecksum;
  if (hasOtherNewest || mark.generation > seen.generation) return anotherRunSavesIn(folder);
  const bool hasRestart = mark.restart > seen.restart && mark.restart >= seen.generation;
  return hasRestart ? anotherRunHasRestartedIn(folder) : absl::OkStatus();
}

void syncNamesIn(const fs::path& folder) {
  const FileDescriptor names(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (names.isOpen()) fsync(names.get());
}

}  // namespace

absl::Status checkCheckpointDestination(const std::string& folder) {
  if (folder.empty()) return invalidInput("the checkpoint's folder has no name");
  std::error_code error;
  fs::path existing = fs::absolute(folder, error);
  while (existing.has_relative_path() && !fs::exists(fs::symlink_status(existing, error))) {
    existing = existing.parent_path();
  }
  if (!fs::is_directory(existing, error)) {
    return invalidInput("cannot save to '", folder, "': '", existing.string(),
                        "' is not a folder; name a folder, which need not exist yet");
  }
  MW_RETURN_IF_ERROR(listFiles(folder).status());
  MW_RETURN_IF_ERROR(earlierManifest(folder).status());
  return withPrefix(checkWritable(existing / kManifestName),
                    absl::StrCat("cannot save to '", folder, "': "));
}

FolderMark FolderMark::of(const fs::path& folder) {
  FolderMark mark;
  for (const std::string& name : fileNamesIn(folder)) {
    const int64_t generation = generationOf(name).value_or(0);
    if (name == restartNoteName(generation)) mark.restart = std::max(mark.restart, generation);
  }
  if (const absl::StatusOr<Manifest> newest = readManifest(folder / kManifestName); newest.ok()) {
    mark.generation = newest->generation;
    mark.newestChecksum = checksum(encodeManifest(*newest));
  } else if (const std::vector<KeptCheckpoint> older = olderCheckpoints(folder); !older.empty()) {
    mark.generation = older.front().manifest.generation;
  }
  return mark;
}

// The note comes before the look for claims, and a save's claim before its look for notes.
absl::StatusOr<FolderMark> takeOverFolder(const std::string& folder) {
  bool isNew = false;
  MW_RETURN_IF_ERROR(createFolder(folder, isNew));
  const int64_t own = nextGeneration(folder, FolderMark::of(folder));
  const fs::path note = fs::path(folder) / restartNoteName(own);
  if (!createNewFile(note).isOpen()) {
    return errno == EEXIST ? anotherRunHasRestartedIn(folder) : fileError("write", note.string());
  }
  MW_ASSIGN_OR_RETURN(const std::set<std::string> names, listFiles(folder));
  for (const std::string& name : names) {
    const int64_t other = generationOf(name).value_or(0);
    if (name == claimName(other) || (other < own && name == restartNoteName(other))) {
      unlink((fs::path(folder) / name).c_str());
    }
  }
  FolderMark mark = FolderMark::of(folder);
  mark.restart = own;
  return mark;
}

absl::StatusOr<FolderClaim> FolderClaim::take(const std::string& folder, const RunInFolder& run) {
  FolderClaim claim;
  claim.folder_ = folder;
  MW_RETURN_IF_ERROR(createFolder(folder, claim.isNew_));
  const FolderMark mark = FolderMark::of(folder);
  MW_ASSIGN_OR_RETURN(claim.earlier_, earlierManifest(folder));
  if (run.seen) MW_RETURN_IF_ERROR(checkIsAsSeen(folder, mark, *run.seen));
  if (claim.earlier_.generation > 0) {
    MW_ASSIGN_OR_RETURN(claim.earlierText_, readFile(claim.folder_ / kManifestName));
  }
  claim.generation_ = nextGeneration(folder, mark);
  const std::string path = claim.path();
  claim.file_ = createNewFile(path);
  if (!claim.file_.isOpen()) {
    return errno == EEXIST ? anotherRunSavesIn(folder) : fileError("write", path);
  }
  if (absl::Status status = claim.displaceOthers(mark); !status.ok()) {
    unlink(path.c_str());
    return status;
  }
  return claim;
}

fs::path FolderClaim::path() const { return folder_ / claimName(generation_); }

// Each save makes its claim before it looks for others, so of any two at least one sees the other.
absl::Status FolderClaim::displaceOthers(const FolderMark& mark) const {
  std::set<int64_t> displaced;
  MW_ASSIGN_OR_RETURN(const std::set<std::string> names, listFiles(folder_));
  for (const std::string& name : names) {
    const int64_t other = generationOf(name).value_or(generation_);
    if (other == generation_ || name != claimName(other)) continue;
    if (other > generation_) return anotherRunSavesIn(folder_);
    if (unlink((folder_ / name).c_str()) == 0) {
      displaced.insert(other);
    } else if (errno != ENOENT) {
      return fileError("remove", (folder_ / name).string());
    }
  }
  if (FolderMark::of(folder_) != mark) return anotherRunSavesIn(folder_);
  if (displaced.empty()) return absl::OkStatus();
  // A folder that was copied during a save may hold both a claim and what became of it.
  for (const KeptCheckpoint& kept : allCheckpoints(folder_)) {
    displaced.erase(kept.manifest.generation);
  }
  removeSaves(folder_, [&](int64_t generation) { return displaced.contains(generation); });
  return absl::OkStatus();
}

absl::Status FolderClaim::checkIsHeld() const {
  struct stat own{};
  struct stat named{};
  if (fstat(file_.get(), &own) == 0 && stat(path().c_str(), &named) == 0 &&
      own.st_ino == named.st_ino) {
    return absl::OkStatus();
  }
  if (std::error_code error; fs::is_directory(folder_, error)) return anotherRunSavesIn(folder_);
  return invalidInput("'", folder_.string(), "' was removed during the save; save again");
}

std::set<std::string> FolderClaim::finishedShards() const { return fileNamesIn(folder_); }

absl::Status FolderClaim::keepEarlier(const std::set<int64_t>& spared) const {
  const fs::path path = folder_ / olderName(earlier_.steps);
  if (const absl::StatusOr<Manifest> there = readManifest(path);
      there.ok() && there->generation != earlier_.generation &&
      spared.contains(there->generation)) {
    const fs::path aside = folder_ / asideName(there->steps, there->generation);
    if (rename(path.c_str(), aside.c_str()) != 0) return fileError("rename", path.string());
  }
  return writeFileAtomically(path, earlierText_);
}

absl::Status FolderClaim::noteUnrelated(const std::set<int64_t>& unrelated) const {
  if (unrelated.empty()) return absl::OkStatus();
  std::set<int64_t> present;
  for (const KeptCheckpoint& older : olderCheckpoints(folder_)) {
    if (unrelated.contains(older.manifest.generation)) present.insert(older.manifest.generation);
  }
  if (present.empty()) return absl::OkStatus();
  return writeFileAtomically(folder_ / unrelatedNoteName(generation_),
                             absl::StrJoin(present, " ") + "\n");
}

// What is later than this save is another run's, which began while this one was held up.
void FolderClaim::prune(int64_t keep, const std::set<int64_t>& spared, bool hasKeptEarlier) const {
  std::set<int64_t> used;
  std::set<int64_t> known;
  if (!hasKeptEarlier) known.insert(earlier_.generation);
  bool hasUnread = false;
  for (int64_t own = 1; const KeptCheckpoint& older : olderCheckpoints(folder_, &hasUnread)) {
    const int64_t generation = older.manifest.generation;
    known.insert(generation);
    const bool isSpared = generation >= generation_ || spared.contains(generation) ||
                          isAsideName(older.path.filename());
    const bool isKept = keep == 0 || isSpared || own++ < keep;
    if (isKept || unlink(older.path.c_str()) != 0) used.insert(generation);
  }
  removeSaves(folder_, [&](int64_t generation) {
    // A manifest that cannot be read may name any of the others.
    return generation < generation_ && !used.contains(generation) &&
           (!hasUnread || known.contains(generation));
  });
}

absl::Status FolderClaim::commit(const Manifest& manifest, int64_t keep, RunInFolder& run) const {
  const std::string text = encodeManifest(manifest);
  const fs::path newest = folder_ / kManifestName;
  MW_RETURN_IF_ERROR(file_.write(asBytes(text), newest.string()));
  if (fsync(file_.get()) != 0) return fileError("write", newest.string());
  MW_RETURN_IF_ERROR(checkIsHeld());
  const bool keepsEarlier =
      earlier_.generation > 0 &&
      (run.spared.contains(earlier_.generation) || (keep > 1 && earlier_.steps != manifest.steps));
  if (keepsEarlier) MW_RETURN_IF_ERROR(keepEarlier(run.spared));
  MW_RETURN_IF_ERROR(noteUnrelated(run.unrelated));
  // The shards' names must last if the manifest's does.
  syncNamesIn(folder_);
  if (rename(path().c_str(), newest.c_str()) != 0) {
    return errno == ENOENT ? anotherRunSavesIn(folder_) : fileError("write", newest.string());
  }
  syncNamesIn(folder_);
  run.seen = {generation_, checksum(text)};
  run.generation = generation_;
  run.step = manifest.steps;
  // In a folder that was emptied, the generations start over.
  run.spared.erase(generation_);
  run.unrelated.erase(generation_);
  prune(keep, run.spared, keepsEarlier);
  return absl::OkStatus();
}

void FolderClaim::discard() const {
  // Once the claim is lost its generation may be another's, and the next save clears up.
  if (!checkIsHeld().ok()) return;
  removeSaves(folder_, [&](int64_t generation) { return generation == generation_; });
  if (isNew_) rmdir(folder_.c_str());
}

}  // namespace meshwright
