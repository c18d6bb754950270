#include "runtime/checkpoint/folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "runtime/io/checksums.h"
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

std::string claimName(int64_t generation) {
  return absl::StrFormat("meshwright-save%d.claim", generation);
}

std::string unrelatedNoteName(int64_t generation) {
  return absl::StrFormat("meshwright-save%d.unrelated", generation);
}

// Nothing if it is not the name of a shard, whole or unfinished, of a claim or of a note.
std::optional<int64_t> generationOf(std::string_view name) {
  constexpr int64_t kMostSaves = int64_t{1} << 48;
  absl::ConsumeSuffix(&name, kUnfinishedSuffix);
  const std::vector<std::string_view> numbers = numbersIn(name);
  int64_t generation = 0;
  if (numbers.empty() || !absl::SimpleAtoi(numbers[0], &generation) || generation > kMostSaves) {
    return std::nullopt;
  }
  int rank = 0;
  const bool isOfSave =
      name == claimName(generation) || name == unrelatedNoteName(generation) ||
      (absl::SimpleAtoi(numbers.back(), &rank) && name == shardName(generation, rank));
  return isOfSave ? std::optional(generation) : std::nullopt;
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

int64_t lastGenerationOfFiles(const fs::path& folder) {
  int64_t last = 0;
  for (const std::string& name : filesIn(folder)) {
    last = std::max(last, generationOf(name).value_or(0));
  }
  return last;
}

void removeSaves(const fs::path& folder, absl::FunctionRef<bool(int64_t generation)> isUnused) {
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

absl::Status anotherRunSavesIn(const fs::path& folder) {
  return absl::FailedPreconditionError(absl::StrCat(
      "another run has saved in '", folder.string(),
      "' since this one last looked, or is saving there, so this save is given up and that run's ",
      "checkpoints are kept; give each run a folder of its own, or resume from this one again"));
}

void syncNamesIn(const fs::path& folder) {
  const FileDescriptor names(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (names.isOpen()) fsync(names.get());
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

std::vector<KeptCheckpoint> allCheckpoints(const fs::path& folder) {
  std::vector<KeptCheckpoint> all = olderCheckpoints(folder);
  if (absl::StatusOr<Manifest> newest = readManifest(folder / kManifestName); newest.ok()) {
    all.insert(all.begin(), {folder / kManifestName, *std::move(newest)});
  }
  return all;
}

bool holdsShards(const fs::path& folder) {
  return std::ranges::any_of(filesIn(folder), [](const std::string& name) {
    return name.ends_with(".safetensors") && generationOf(name).has_value();
  });
}

bool isNotedAsUnrelated(const fs::path& folder, int64_t generation, int64_t other) {
  const fs::path path = folder / unrelatedNoteName(generation);
  if (std::error_code error; other == generation || !fs::is_regular_file(path, error)) return false;
  // A note that is damaged may have named any.
  const std::string text = readFile(path).value_or("");
  std::string_view list = text;
  if (!absl::ConsumeSuffix(&list, "\n")) return true;
  for (const std::string_view word : absl::StrSplit(list, ' ')) {
    if (int64_t noted = 0; !absl::SimpleAtoi(word, &noted) || noted == other) return true;
  }
  return false;
}

std::set<int64_t> notingGenerations(const fs::path& folder) {
  std::set<int64_t> generations;
  for (const std::string& name : filesIn(folder)) {
    const std::optional<int64_t> generation = generationOf(name);
    if (generation && name == unrelatedNoteName(*generation)) generations.insert(*generation);
  }
  return generations;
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

FolderMark FolderMark::of(const fs::path& folder) {
  const fs::path path = folder / kManifestName;
  if (const absl::StatusOr<Manifest> newest = readManifest(path); newest.ok()) {
    return {newest->generation, checksum(encodeManifest(*newest))};
  }
  const std::vector<KeptCheckpoint> older = olderCheckpoints(folder);
  return {older.empty() ? 0 : older.front().manifest.generation, std::nullopt};
}

absl::StatusOr<FolderClaim> FolderClaim::take(const std::string& folder, const RunInFolder& run) {
  FolderClaim claim;
  claim.folder_ = folder;
  std::error_code error;
  claim.isNew_ = fs::create_directories(folder, error);
  if (error) return invalidInput("cannot create the folder '", folder, "': ", error.message());
  const FolderMark mark = FolderMark::of(folder);
  MW_ASSIGN_OR_RETURN(claim.earlier_, earlierManifest(folder));
  // That checkpoints have been taken away is no sign of another run.
  if (run.seen && mark != *run.seen &&
      (mark.newestChecksum || mark.generation > run.seen->generation)) {
    return anotherRunSavesIn(folder);
  }
  if (claim.earlier_.generation > 0) {
    MW_ASSIGN_OR_RETURN(claim.earlierText_, readFile(claim.folder_ / kManifestName));
  }
  claim.generation_ = std::max(mark.generation, lastGenerationOfFiles(folder)) + 1;
  constexpr mode_t kMode = 0666;
  const std::string path = claim.path();
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kMode);
  if (file < 0) return errno == EEXIST ? anotherRunSavesIn(folder) : fileError("write", path);
  claim.file_ = FileDescriptor(file);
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
  for (const std::string& name : filesIn(folder_)) {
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

std::set<std::string> FolderClaim::finishedShards() const { return filesIn(folder_); }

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
void FolderClaim::prune(int64_t keep, const std::set<int64_t>& spared) const {
  std::set<int64_t> used;
  for (int64_t own = 1; const KeptCheckpoint& older : olderCheckpoints(folder_)) {
    const int64_t generation = older.manifest.generation;
    const bool isSpared = generation >= generation_ || spared.contains(generation) ||
                          isAsideName(older.path.filename());
    const bool isKept = keep == 0 || isSpared || own++ < keep;
    if (isKept || unlink(older.path.c_str()) != 0) used.insert(generation);
  }
  removeSaves(folder_, [&](int64_t generation) {
    return generation < generation_ && !used.contains(generation);
  });
}

absl::Status FolderClaim::commit(const Manifest& manifest, int64_t keep, RunInFolder& run) const {
  const std::string text = encodeManifest(manifest);
  const fs::path newest = folder_ / kManifestName;
  MW_RETURN_IF_ERROR(file_.write(asBytes(text), newest.string()));
  if (fsync(file_.get()) != 0) return fileError("write", newest.string());
  MW_RETURN_IF_ERROR(checkIsHeld());
  if (earlier_.generation > 0 && (run.spared.contains(earlier_.generation) ||
                                  (keep > 1 && earlier_.steps != manifest.steps))) {
    MW_RETURN_IF_ERROR(keepEarlier(run.spared));
  }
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
  prune(keep, run.spared);
  return absl::OkStatus();
}

void FolderClaim::discard() const {
  // Once the claim is lost its generation may be another's, and the next save clears up.
  if (!checkIsHeld().ok()) return;
  removeSaves(folder_, [&](int64_t generation) { return generation == generation_; });
  if (isNew_) rmdir(folder_.c_str());
}

}  // namespace meshwright
