// The files of a checkpoint's folder: their names, and which of them are kept.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/checkpoint/manifest.h"
#include "runtime/io/file.h"

namespace meshwright {

std::string shardName(int64_t generation, int rank);
// Where a file cannot be without a name, a shard has this after its own until it is durable.
inline constexpr std::string_view kUnfinishedSuffix = ".partial";

// A checkpoint is named by its manifest, or by its folder if it is the newest there.
bool isManifestName(const std::string& name);
std::filesystem::path manifestPath(const std::string& checkpoint);
std::filesystem::path checkpointFolder(const std::string& checkpoint);

// NotFound if there is no checkpoint.
absl::StatusOr<Manifest> readManifest(const std::string& checkpoint);

// All that a folder has, whole or not.
std::vector<std::filesystem::path> manifestsIn(const std::filesystem::path& folder);

struct KeptCheckpoint {
  std::filesystem::path path;
  Manifest manifest;
};
// Those that the folder keeps beside its newest, latest first.
std::vector<KeptCheckpoint> olderCheckpoints(const std::filesystem::path& folder);
// The same, after the newest. Those whose manifests cannot be read are left out.
std::vector<KeptCheckpoint> allCheckpoints(const std::filesystem::path& folder);
bool holdsShards(const std::filesystem::path& folder);

// Whether the save of `generation` has noted that the checkpoint of `other` did not lead to it.
// The note is a file of its own, so that it outlasts damage to the manifest.
bool isNotedAsUnrelated(const std::filesystem::path& folder, int64_t generation, int64_t other);
// Those that have such a note.
std::set<int64_t> notingGenerations(const std::filesystem::path& folder);

// What to do about a checkpoint that is damaged.
std::string remedyForDamage(const std::string& checkpoint);

// Whether a checkpoint could be saved to `folder` now. Leaves nothing behind.
absl::Status checkCheckpointDestination(const std::string& folder);

// Changes with every save to a folder.
struct FolderMark {
  static FolderMark of(const std::filesystem::path& folder);
  bool operator==(const FolderMark&) const = default;

  int64_t generation = 0;
  std::optional<uint32_t> newestChecksum;
};

// What one run knows of a folder. Each of its saves there brings this up to date.
struct RunInFolder {
  std::optional<FolderMark> seen;  // When it last looked, if it has.
  // Of the folder's checkpoint that it has last loaded or saved. Generation 0 is none.
  int64_t generation = 0;
  int64_t step = 0;
  std::set<int64_t> unrelated;  // The generations that did not lead to its state.
  std::set<int64_t> spared;     // Those that stay, and do not count among the ones kept.
};

// One save's right to replace a folder's newest checkpoint. It is a file that becomes the manifest
// by a rename. A later save takes the right away by removing that file, so none waits for a job
// that is frozen or dead, and of two that set out from one checkpoint at most one succeeds.
class FolderClaim {
 public:
  // Creates the folder if need be. Fails if another run has saved there since `run` last looked.
  static absl::StatusOr<FolderClaim> take(const std::string& folder, const RunInFolder& run);

  // Of the new checkpoint. No file of that generation is there yet.
  int64_t generation() const { return generation_; }
  std::set<std::string> finishedShards() const;
  absl::Status checkIsHeld() const;

  // Makes the new checkpoint the newest, in one step. Then only the last `keep` remain, and those
  // that `run` spares; with 0 it replaces the newest and leaves the older ones.
  absl::Status commit(const Manifest& manifest, int64_t keep, RunInFolder& run) const;
  // Removes what a failed save has written.
  void discard() const;

 private:
  std::filesystem::path path() const;
  absl::Status displaceOthers(const FolderMark& mark) const;
  absl::Status keepEarlier(const std::set<int64_t>& spared) const;
  absl::Status noteUnrelated(const std::set<int64_t>& unrelated) const;
  void prune(int64_t keep, const std::set<int64_t>& spared) const;

  std::filesystem::path folder_;
  FileDescriptor file_;
  Manifest earlier_;  // Of generation 0 if there is none.
  std::string earlierText_;
  int64_t generation_ = 0;
  bool isNew_ = false;
};

}  // namespace meshwright
