// The names of the files in a checkpoint's folder; see docs/formats.md.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace meshwright {

// The manifests that are kept beside the newest.
std::string olderName(int64_t steps);
// For another run's checkpoint, once a later one of the same step needs its name. Such a one stays.
std::string asideName(int64_t steps, int64_t generation);
bool isAsideName(const std::string& name);
bool isOlderName(const std::string& name);
bool isManifestName(const std::string& name);

std::string shardName(int64_t generation, int rank);
// Where a file cannot be without a name, a shard has this after its own until it is durable.
inline constexpr std::string_view kUnfinishedSuffix = ".partial";
std::string claimName(int64_t generation);
std::string restartNoteName(int64_t generation);
std::string unrelatedNoteName(int64_t generation);

// Nothing if it is not the name of a shard, whole or unfinished, of a claim or of a note.
std::optional<int64_t> generationOf(std::string_view name);

}  // namespace meshwright
