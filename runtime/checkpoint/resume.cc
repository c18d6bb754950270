#include "runtime/checkpoint/resume.h"

#include <algorithm>
#include <cstdio>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "runtime/checkpoint/folder.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

constexpr std::string_view kResuming = "looking for the last good checkpoint";

// Its remedy is what is being done.
std::string damageOf(const absl::Status& status) {
  return std::string(status.message().substr(0, status.message().rfind("; ")));
}

struct Candidates {
  std::vector<std::string> readable;  // Latest first.
  std::vector<std::string> damaged;
  std::vector<std::string> damage;     // What is wrong with each of those.
  std::vector<std::string> unrelated;  // Other runs'.
};

// `kept` is latest first, and not empty.
void sortByLineage(const std::string& folder, std::span<const KeptCheckpoint> kept,
                   Candidates& found) {
  const Manifest& latest = kept.front().manifest;
  // Files of later saves are all that is left of a newest checkpoint whose manifest is lost.
  std::set<int64_t> heirs = {latest.generation};
  if (kept.front().path.filename() != kManifestName) heirs.merge(notingGenerations(folder));
  heirs.erase(heirs.begin(), heirs.find(latest.generation));
  for (const auto& [path, manifest] : kept) {
    const bool isUnrelated =
        manifest.steps > latest.steps || std::ranges::any_of(heirs, [&](int64_t heir) {
          return isNotedAsUnrelated(folder, heir, manifest.generation);
        });
    (isUnrelated ? found.unrelated : found.readable).push_back(path);
  }
}

absl::Status noneToResume(const std::string& folder, const Candidates& found) {
  const std::string cause = found.damage.empty() ? absl::StrCat("'", kManifestName, "' is missing")
                                                 : found.damage.front();
  if (found.unrelated.empty()) {
    return absl::DataLossError(
        absl::StrCat("no checkpoint in '", folder, "' is whole: ", cause,
                     "; copy one again, or move the folder away to start over"));
  }
  return absl::DataLossError(absl::StrCat("no checkpoint of the last run in '", folder,
                                          "' is whole: ", cause, "; another run wrote ",
                                          formatNames(found.unrelated),
                                          ", so copy the damaged one again, load one of those by "
                                          "name, or start over in another folder"));
}

// All that a folder has, whole or not.
absl::StatusOr<std::vector<std::filesystem::path>> manifestsIn(
    const std::filesystem::path& folder) {
  if (std::error_code error; !is_directory(folder, error) &&
                             (exists(folder, error) || isManifestName(folder.filename()))) {
    return invalidInput("cannot resume from '", folder.string(), "': it is not a folder; name the ",
                        "folder in which the run saves, which need not exist yet");
  }
  MW_ASSIGN_OR_RETURN(const std::set<std::string> names, listFiles(folder));
  std::vector<std::filesystem::path> paths;
  for (const std::string& name : names) {
    if (isManifestName(name)) paths.push_back(folder / name);
  }
  return paths;
}

// For the other processes, when the first has found none.
absl::Status checkSeesNone(const std::string& folder, int process) {
  MW_ASSIGN_OR_RETURN(const std::vector<std::filesystem::path> paths, manifestsIn(folder));
  if (paths.empty()) return absl::OkStatus();
  return invalidInput("rank ", process, " sees '", paths.front().string(),
                      "', and rank 0 finds no ",
                      "checkpoint; give all ranks one folder, on a file system that they share");
}

absl::StatusOr<Candidates> listCandidates(const std::string& folder) {
  Candidates found;
  std::vector<KeptCheckpoint> kept;
  MW_ASSIGN_OR_RETURN(const std::vector<std::filesystem::path> paths, manifestsIn(folder));
  for (const std::filesystem::path& path : paths) {
    absl::StatusOr<Manifest> manifest = readManifest(path);
    if (manifest.ok()) {
      kept.push_back({path, *std::move(manifest)});
    } else if (absl::IsNotFound(manifest.status())) {
      continue;  // A run that is still saving here has pruned it.
    } else if (isDamage(manifest.status())) {
      found.damaged.push_back(path);
      found.damage.emplace_back(manifest.status().message());
    } else {
      return manifest.status();
    }
  }
  // A save that was killed may have left the newest under two names.
  std::ranges::sort(kept, std::greater(), [](const KeptCheckpoint& each) {
    return std::pair(each.manifest.generation, each.path.filename() == kManifestName);
  });
  if (!kept.empty()) sortByLineage(folder, kept, found);
  return found;
}

absl::Status setAside(std::span<const std::string> manifests) {
  for (const std::string& path : manifests) {
    if (std::rename(path.c_str(), (path + ".damaged").c_str()) != 0) {
      return fileError("rename", path);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Resumption> resumeFromLastGood(
    const std::string& folder, ProcessGroup& processes,
    absl::FunctionRef<absl::Status(const std::string&)> load) {
  Resumption resumption;
  absl::StatusOr<Candidates> found = Candidates();
  if (processes.isFirst()) found = listCandidates(folder);
  MW_RETURN_IF_ERROR(processes.agree(found.status(), kResuming));
  std::vector<std::string> names;
  for (const std::filesystem::path path : found->readable) names.push_back(path.filename());
  MW_ASSIGN_OR_RETURN(const std::string list,
                      processes.share(absl::StrJoin(names, "/"), kResuming));
  for (const std::string_view name : absl::StrSplit(list, '/', absl::SkipEmpty())) {
    const std::string path = std::filesystem::path(folder) / name;
    absl::Status status = load(path);
    if (status.ok()) {
      resumption.checkpoint = path;
      break;
    }
    if (!absl::IsDataLoss(status)) return status;
    found->damaged.push_back(path);
    found->damage.push_back(damageOf(status));
  }
  absl::Status status;
  if (processes.isFirst()) {
    const bool isLost =
        resumption.checkpoint.empty() && !(found->damaged.empty() && found->unrelated.empty());
    status = isLost ? noneToResume(folder, *found) : setAside(found->damaged);
    for (const std::string& damage : found->damage) {
      resumption.warnings.push_back("passing over a checkpoint: " + damage);
    }
    if (resumption.checkpoint.empty() && holdsShards(folder)) {
      resumption.warnings.push_back(absl::StrCat(
          "'", folder, "' holds shards but no manifest, so the run starts over and its first save ",
          "removes them; unless they are from a first save that was cut short, stop it and copy '",
          kManifestName, "' again"));
    }
  }
  MW_RETURN_IF_ERROR(processes.agree(status, kResuming));
  if (resumption.checkpoint.empty()) {
    if (!processes.isFirst()) status = checkSeesNone(folder, processes.index());
    MW_RETURN_IF_ERROR(processes.agree(status, kResuming));
  }
  return resumption;
}

}  // namespace meshwright
