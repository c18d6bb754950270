#include "runtime/checkpoint/folder.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "runtime/io/file.h"
#include "runtime/io/folder_member.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

namespace fs = std::filesystem;

}  // namespace

absl::StatusOr<std::set<std::string>> listFiles(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (std::error_code gone; entry->is_regular_file(gone)) names.insert(entry->path().filename());
  }
  if (!error || error == std::errc::no_such_file_or_directory) return names;
  return absl::ErrnoToStatus(error.value(), absl::StrCat("cannot list '", folder.string(), "'"));
}

std::set<std::string> fileNamesIn(const fs::path& folder) {
  return listFiles(folder).value_or(std::set<std::string>());
}

bool isDamage(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsDataLoss(status) || absl::IsNotFound(status);
}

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

absl::StatusOr<Manifest> readManifest(const std::string& checkpoint) {
  const fs::path path = manifestPath(checkpoint);
  if (std::error_code error; !fs::exists(path, error) && !error) {
    if (isOlderName(path.filename())) {
      absl::StatusOr<Manifest> newest = readManifest(checkpointFolder(checkpoint) / kManifestName);
      if (newest.ok() && path.filename() == olderName(newest->steps)) return newest;
    }
    std::vector<std::string> others;
    for (const std::string& name : fileNamesIn(checkpointFolder(checkpoint))) {
      if (isManifestName(name)) others.push_back(checkpointFolder(checkpoint) / name);
    }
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

std::vector<KeptCheckpoint> olderCheckpoints(const fs::path& folder, bool* mayLackSome) {
  std::vector<KeptCheckpoint> kept;
  const absl::StatusOr<std::set<std::string>> names = listFiles(folder);
  if (mayLackSome != nullptr) *mayLackSome = !names.ok();
  if (!names.ok()) return kept;
  for (const std::string& name : *names) {
    if (!isOlderName(name)) continue;
    absl::StatusOr<Manifest> manifest = readManifest(folder / name);
    if (mayLackSome != nullptr) *mayLackSome |= !manifest.ok() && !isDamage(manifest.status());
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
  return std::ranges::any_of(fileNamesIn(folder), [](const std::string& name) {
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
  for (const std::string& name : fileNamesIn(folder)) {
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

}  // namespace meshwright
