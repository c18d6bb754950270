#include "runtime/checkpoint/resume.h"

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
};

absl::StatusOr<Candidates> listCandidates(const std::string& folder, Resumption& resumption) {
  Candidates found;
  std::vector<KeptCheckpoint> kept;
  for (const std::filesystem::path& path : manifestsIn(folder)) {
    absl::StatusOr<Manifest> manifest = readManifest(path);
    if (manifest.ok()) {
      kept.push_back({path, *std::move(manifest)});
    } else if (absl::IsInvalidArgument(manifest.status()) || absl::IsDataLoss(manifest.status())) {
      found.damaged.push_back(path);
      resumption.damage.emplace_back(manifest.status().message());
    } else {
      // One of a later version, or one that may not be read, may well be sound.
      return manifest.status();
    }
  }
  // A save that was killed may have left the newest under two names.
  std::ranges::sort(kept, std::greater(), [](const KeptCheckpoint& each) {
    return std::pair(each.manifest.generation, each.path.filename() == kManifestName);
  });
  for (const KeptCheckpoint& each : kept) found.readable.push_back(each.path);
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
  if (processes.isFirst()) found = listCandidates(folder, resumption);
  MW_RETURN_IF_ERROR(processes.agree(found.status(), kResuming));
  std::vector<std::string> names;
  for (const std::filesystem::path path : found->readable) names.push_back(path.filename());
  MW_ASSIGN_OR_RETURN(const std::string list,
                      processes.share(absl::StrJoin(names, "/"), kResuming));
  for (const std::string_view name : absl::StrSplit(list, '/', absl::SkipEmpty())) {
    const std::string path = std::filesystem::path(folder) / name;
    const absl::Status status = load(path);
    if (status.ok()) {
      resumption.checkpoint = path;
      break;
    }
    if (!absl::IsDataLoss(status)) return status;
    found->damaged.push_back(path);
    resumption.damage.push_back(damageOf(status));
  }
  absl::Status status;
  if (processes.isFirst() && resumption.checkpoint.empty() && !found->damaged.empty()) {
    status = absl::DataLossError(
        absl::StrCat("no checkpoint in '", folder, "' is whole: ", resumption.damage.front(),
                     "; copy one again, or move the folder away to start over"));
  } else if (processes.isFirst()) {
    status = setAside(found->damaged);
  }
  MW_RETURN_IF_ERROR(processes.agree(status, kResuming));
  return resumption;
}

}  // namespace meshwright
