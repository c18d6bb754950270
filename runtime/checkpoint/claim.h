// Who may save in a checkpoint's folder, and what a save replaces there.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/checkpoint/folder.h"
#include "runtime/io/file.h"

namespace meshwright {

// Whether a checkpoint could be saved to `folder` now. Leaves nothing behind.
absl::Status checkCheckpointDestination(const std::string& folder);

// Changes with every save to a folder, and with every restart in it.
struct FolderMark {
  static FolderMark of(const std::filesystem::path& folder);
  bool operator==(const FolderMark&) const = default;

  int64_t generation = 0;
  std::optional<uint32_t> newestChecksum;
  int64_t restart = 0;  // The generation of the last restart's note, until a save removes that.
};

// For a job that restarts in `folder`: from now on, the saves of runs that began earlier fail. If
// one of them was only frozen, it would otherwise win by saving first.
absl::StatusOr<FolderMark> takeOverFolder(const std::string& folder);

// What one run knows of a folder. Each of its saves there brings this up to date.
struct RunInFolder {
  std::optional<FolderMark> seen;  // When it last looked, if it has.
  // Of the folder's checkpoint that it has last loaded or saved. Generation 0 is none.
  int64_t generation = 0;
  int64_t step = 0;
  int64_t firstStep = 0;        // For its manifests.
  std::set<int64_t> unrelated;  // The generations that did not lead to its state.
  std::set<int64_t> spared;     // Those that stay, and do not count among the ones kept.
};

// One save's right to replace a folder's newest checkpoint. It is a file that becomes the manifest
// by a rename. A later save takes the right away by removing that file, so none waits for a job
// that is frozen or dead, and of two that set out from one checkpoint at most one succeeds.
class FolderClaim {
 public:
  // Creates the folder if need be. Fails if another run has saved or restarted there since `run`
  // last looked.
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
  void prune(int64_t keep, const std::set<int64_t>& spared, bool hasKeptEarlier) const;

  std::filesystem::path folder_;
  FileDescriptor file_;
  Manifest earlier_;  // Of generation 0 if there is none.
  std::string earlierText_;
  int64_t generation_ = 0;
  bool isNew_ = false;
};

}  // namespace meshwright
