#include "runtime/checkpoint/folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "runtime/io/folder_member.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

namespace fs = std::filesystem;

std::string olderName(int64_t steps) { return absl::StrFormat("checkpoint-%d.json", steps); }

std::vector<std::string_view> numbersIn(std::string_view name) {
  return absl::StrSplit(name, absl::ByAnyChar("abcdefghijklmnopqrstuvwxyz-."), absl::SkipEmpty());
}

// For another run's checkpoint, once a later one of the same step needs its name. Such a one stays.
std::string asideName(int64_t steps, int64_t generation) {
  return absl::StrFormat("checkpoint-%d.save%d.json", steps, generation);
}

bool isAsideName(const std::string& name) {
  const std::vector<std::string_view> numbers = numbersIn(name);
  int64_t steps = 0;
  int64_t generation = 0;
  return numbers.size() == 2 && absl::SimpleAtoi(numbers[0], &steps) &&
         absl::SimpleAtoi(numbers[1], &generation) && name == asideName(steps, generation);
}

bool isOlderName(const std::string& name) {
  if (isAsideName(name)) return true;
  const std::vector<std::string_view> numbers = numbersIn(name);
  int64_t steps = 0;
  return numbers.size() == 1 && absl::SimpleAtoi(numbers[0], &steps) && name == olderName(steps);
}

// Nothing if it is not the name of a shard, whole or unfinished.
std::optional<int64_t> generationOf(std::string_view name) {
  absl::ConsumeSuffix(&name, kUnfinishedSuffix);
  const std::vector<std::string_view> numbers = numbersIn(name);
  int64_t generation = 0;
  int rank = 0;
  const bool isShard = numbers.size() == 2 && absl::SimpleAtoi(numbers[0], &generation) &&
                       absl::SimpleAtoi(numbers[1], &rank) && name == shardName(generation, rank);
  return isShard ? std::optional(generation) : std::nullopt;
}

std::set<std::string> filesIn(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (std::error_code gone; entry->is_regular_file(gone)) names.insert(entry->path().filename());
  }
  return names;
}

void removeShards(const fs::path& folder, absl::FunctionRef<bool(int64_t generation)> isUnused) {
  for (const std::string& name : filesIn(folder)) {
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

// Keeps a second run from removing the files of a save that is under way. A file system that has
// no locks goes without.
absl::StatusOr<FileDescriptor> lockFolder(const std::string& folder) {
  FileDescriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock.isOpen()) return fileError("open", folder);
  while (flock(lock.get(), LOCK_EX) != 0 && errno == EINTR) {
  }
  return lock;
}

}  // namespace

std::string shardName(int64_t generation, int rank) {
  return absl::StrFormat("meshwright-save%d-rank%d.safetensors", generation, rank);
}

bool isManifestName(const std::string& name) { return name == kManifestName || isOlderName(name); }

fs::path manifestPath(const std::string& checkpoint) {
  const fs::path path(checkpoint);
  std::error_code error;
  return isManifestName(path.filename()) && !fs::is_directory(path, error) ? path
                                                                           : path / kManifestName;
}

fs::path checkpointFolder(const std::string& checkpoint) {
  const fs::path manifest = manifestPath(checkpoint);
  return manifest.has_parent_path() ? manifest.parent_path() : fs::path(".");
}

std::vector<fs::path> manifestsIn(const fs::path& folder) {
  std::vector<fs::path> paths;
  for (const std::string& name : filesIn(folder)) {
    if (isManifestName(name)) paths.push_back(folder / name);
  }
  return paths;
}

absl::StatusOr<Manifest> readManifest(const std::string& checkpoint) {
  const fs::path path = manifestPath(checkpoint);
  if (std::error_code error; !fs::exists(path, error) && !error) {
    if (isOlderName(path.filename())) {
      absl::StatusOr<Manifest> newest = readManifest(checkpointFolder(checkpoint) / kManifestName);
      if (newest.ok() && path.filename() == olderName(newest->steps)) return newest;
    }
    std::vector<std::string> others;
    for (const fs::path& other : manifestsIn(checkpointFolder(checkpoint))) others.push_back(other);
    return absl::NotFoundError(absl::StrCat("there is no checkpoint in '", checkpoint, "': '",
                                            path.string(), "' does not exist; name ",
                                            others.empty() ? "a folder that `dist-run --save` wrote"
                                                           : "one of " + formatNames(others)));
  }
  MW_RETURN_IF_ERROR(checkIsPlainFile(path));
  MW_ASSIGN_OR_RETURN(const auto file, MappedFile::open(path));
  auto manifest = parseManifest(asText(file->bytes()));
  if (manifest.ok()) return manifest;
  return withPrefix(manifest.status(), absl::StrCat("cannot use '", path.string(), "': "));
}

std::vector<KeptCheckpoint> olderCheckpoints(const fs::path& folder) {
  std::vector<KeptCheckpoint> kept;
  for (const std::string& name : filesIn(folder)) {
    if (!isOlderName(name)) continue;
    absl::StatusOr<Manifest> manifest = readManifest(folder / name);
    if (manifest.ok()) kept.push_back({folder / name, *std::move(manifest)});
  }
  std::ranges::sort(kept, std::greater(),
                    [](const KeptCheckpoint& each) { return each.manifest.generation; });
  return kept;
}

std::string remedyForDamage(const std::string& checkpoint) {
  for (const KeptCheckpoint& other : olderCheckpoints(checkpointFolder(checkpoint))) {
    if (other.path.filename() == manifestPath(checkpoint).filename()) continue;
    return absl::StrCat("copy it again, or use '", other.path.string(), "'");
  }
  return "copy it again, or use another";
}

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
  MW_RETURN_IF_ERROR(earlierManifest(folder).status());
  return withPrefix(checkWritable(existing / kManifestName),
                    absl::StrCat("cannot save to '", folder, "': "));
}

absl::StatusOr<FolderClaim> FolderClaim::take(const std::string& folder) {
  FolderClaim claim;
  claim.folder_ = folder;
  std::error_code error;
  claim.isNew_ = fs::create_directories(folder, error);
  if (error) return invalidInput("cannot create the folder '", folder, "': ", error.message());
  MW_ASSIGN_OR_RETURN(claim.lock_, lockFolder(folder));
  MW_ASSIGN_OR_RETURN(claim.earlier_, earlierManifest(folder));
  claim.generation_ = claim.earlier_.generation + 1;
  if (claim.earlier_.generation == 0) {
    const std::vector<KeptCheckpoint> older = olderCheckpoints(folder);
    if (!older.empty()) claim.generation_ = older.front().manifest.generation + 1;
  }
  // A save that was killed may have left some.
  removeShards(folder, [&](int64_t generation) { return generation == claim.generation_; });
  return claim;
}

std::set<std::string> FolderClaim::finishedShards() const { return filesIn(folder_); }

absl::Status FolderClaim::keepEarlier(const std::set<int64_t>& spared) const {
  const fs::path path = folder_ / olderName(earlier_.steps);
  if (const absl::StatusOr<Manifest> there = readManifest(path);
      there.ok() && there->generation != earlier_.generation &&
      spared.contains(there->generation)) {
    const fs::path aside = folder_ / asideName(there->steps, there->generation);
    if (rename(path.c_str(), aside.c_str()) != 0) return fileError("rename", path.string());
  }
  MW_ASSIGN_OR_RETURN(const std::string text, readFile(folder_ / kManifestName));
  return writeFileAtomically(path, text);
}

absl::Status FolderClaim::commit(const Manifest& manifest, int64_t keep,
                                 const std::set<int64_t>& spared) const {
  // The shards' names must last if the manifest's does.
  fsync(lock_.get());
  if (spared.contains(earlier_.generation) ||
      (keep > 1 && earlier_.generation > 0 && earlier_.steps != manifest.steps)) {
    MW_RETURN_IF_ERROR(keepEarlier(spared));
  }
  MW_RETURN_IF_ERROR(writeFileAtomically(folder_ / kManifestName, encodeManifest(manifest)));
  std::set<int64_t> used = {generation_};
  for (int64_t own = 1; const KeptCheckpoint& older : olderCheckpoints(folder_)) {
    const bool isSpared =
        spared.contains(older.manifest.generation) || isAsideName(older.path.filename());
    const bool isKept = keep == 0 || isSpared || own++ < keep;
    if (isKept || unlink(older.path.c_str()) != 0) used.insert(older.manifest.generation);
  }
  removeShards(folder_, [&](int64_t generation) { return !used.contains(generation); });
  flock(lock_.get(), LOCK_UN);
  return absl::OkStatus();
}

void FolderClaim::discard() const {
  removeShards(folder_, [&](int64_t generation) { return generation == generation_; });
  if (isNew_) rmdir(folder_.c_str());
}

}  // namespace meshwright
