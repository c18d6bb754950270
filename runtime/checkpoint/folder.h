// What a checkpoint's folder holds.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/checkpoint/file_names.h"
#include "runtime/checkpoint/manifest.h"

namespace meshwright {

// The names of its plain files. A folder that does not exist has none.
absl::StatusOr<std::set<std::string>> listFiles(const std::filesystem::path& folder);
// The same, and none after an error.
std::set<std::string> fileNamesIn(const std::filesystem::path& folder);

// A checkpoint is named by its manifest, or by its folder if it is the newest there.
std::filesystem::path manifestPath(const std::string& checkpoint);
std::filesystem::path checkpointFolder(const std::string& checkpoint);

// NotFound if there is no checkpoint.
absl::StatusOr<Manifest> readManifest(const std::string& checkpoint);

// Whether a failure to read a checkpoint's file shows that it is lost. A sound one may be denied to
// this user, or be of a later version.
bool isDamage(const absl::Status& status);

struct KeptCheckpoint {
  std::filesystem::path path;
  Manifest manifest;
};
// Those that the folder keeps beside its newest, latest first. `mayLackSome` tells whether one
// that could not be read may be sound.
std::vector<KeptCheckpoint> olderCheckpoints(const std::filesystem::path& folder,
                                             bool* mayLackSome = nullptr);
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

}  // namespace meshwright
