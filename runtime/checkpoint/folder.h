// The files of a checkpoint's folder: their names, and which of them are kept.
#pragma once

#include <filesystem>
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
// What to do about a checkpoint that is damaged.
std::string remedyForDamage(const std::string& checkpoint);

// Whether a checkpoint could be saved to `folder` now. Leaves nothing behind.
absl::Status checkCheckpointDestination(const std::string& folder);

// One save's hold on a folder. A save of another run waits for it.
class FolderClaim {
 public:
  // Creates the folder if need be.
  static absl::StatusOr<FolderClaim> take(const std::string& folder);

  // Of the new checkpoint. No file of that generation is there yet.
  int64_t generation() const { return generation_; }
  std::set<std::string> finishedShards() const;

  // Makes the new checkpoint the newest, in one step. Then only the last `keep` remain; with 0 it
  // replaces the newest and leaves the older ones. Those of the `spared` generations remain too.
  // Success ends the hold.
  absl::Status commit(const Manifest& manifest, int64_t keep,
                      const std::set<int64_t>& spared) const;
  // Removes what a failed save has written.
  void discard() const;

 private:
  absl::Status keepEarlier(const std::set<int64_t>& spared) const;

  std::filesystem::path folder_;
  FileDescriptor lock_;
  Manifest earlier_;  // Of generation 0 if there is none.
  int64_t generation_ = 0;
  bool isNew_ = false;
};

}  // namespace meshwright
