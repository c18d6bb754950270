// Finds the files that a manifest, an index or a folder stands for, which no user has named.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace meshwright {

// Whether it is a name ending in .safetensors, and no path.
bool isShardName(std::string_view name);

// An error for a pipe, a device, a folder, or nothing at all. Links are followed.
absl::Status checkIsPlainFile(const std::filesystem::path& path);

// The path of the plain file that the file `referrer` calls `name`. It lies in the referrer's
// folder or below. A link may also lead to where the referrer's own link does, and from a snapshot
// in Hugging Face's cache to that cache's blobs.
absl::StatusOr<std::string> folderMember(const std::filesystem::path& referrer,
                                         std::string_view name);

}  // namespace meshwright
