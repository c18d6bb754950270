#include "tools/run/paths.h"

#include <filesystem>

#include "absl/strings/str_format.h"
#include "runtime/checkpoint/claim.h"
#include "runtime/checkpoint/load.h"
#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

namespace fs = std::filesystem;

bool isSameFile(const std::string& a, const std::string& b) {
  std::error_code error;
  if (fs::equivalent(a, b, error)) return true;
  const fs::path first = fs::weakly_canonical(fs::absolute(a, error), error);
  return !first.empty() && first == fs::weakly_canonical(fs::absolute(b, error), error);
}

}  // namespace

absl::Status checkDestinations(const Request& request) {
  using Named = std::pair<std::string_view, std::string>;
  std::vector<Named> taken = {
      {"the program", request.program}, {"--load", request.load}, {"--save", request.save}};
  for (const std::string& path : request.data.paths) taken.emplace_back("--data", path);
  for (const std::string& path : request.heldOut.paths) taken.emplace_back("--eval-data", path);
  if (!request.tensorboard.empty()) {
    MW_RETURN_IF_ERROR(
        withPrefix(EventFile::checkDestination(request.tensorboard), "--tensorboard: "));
    taken.emplace_back("--tensorboard", request.tensorboard);
  }
  for (const auto& [flag, path] :
       {Named{"--metrics", request.metrics}, Named{"--outputs", request.outputs},
        Named{"--trace", request.trace}, Named{"--profile-json", request.profile}}) {
    if (path.empty()) continue;
    for (const auto& [other, otherPath] : taken) {
      if (!otherPath.empty() && !isStream(path) && isSameFile(path, otherPath)) {
        return invalidInput(flag, " and ", other, " are both '", path, "'; name another file");
      }
    }
    MW_RETURN_IF_ERROR(withPrefix(checkWritable(path), absl::StrCat(flag, ": ")));
    taken.emplace_back(flag, path);
  }
  if (request.resumes && savesWhereItLoads(request)) {
    return invalidInput("--resume finds the checkpoints of '", request.save,
                        "' by itself, and counts --steps from the first run's start; drop --load");
  }
  // A run that resumes looks at its folder once any damaged checkpoint is out of the way.
  if (request.save.empty() || request.resumes) return absl::OkStatus();
  return checkCheckpointDestination(request.save);
}

absl::Status checkSourcesCanBeShared(const Request& request, std::string_view reader) {
  std::vector<std::string> paths = request.data.paths;
  paths.insert(paths.end(), request.heldOut.paths.begin(), request.heldOut.paths.end());
  paths.push_back(request.load);
  for (const std::string& path : paths) {
    if (std::error_code error; fs::is_other(path, error)) {
      return invalidInput("'", path, "' is a pipe or a device, and ", reader,
                          " must read it; copy it to a file");
    }
  }
  return absl::OkStatus();
}

void warnOfFullDisk(const std::string& folder, uint64_t bytes) {
  std::error_code error;
  fs::path existing = fs::absolute(folder, error);
  while (existing.has_relative_path() && !fs::exists(existing, error)) {
    existing = existing.parent_path();
  }
  const fs::space_info space = fs::space(existing, error);
  // Some network file systems report no size.
  if (error || space.capacity == 0 || space.available >= bytes) return;
  absl::FPrintF(stderr,
                "dist-run: warning: a checkpoint takes %s, and the disk of '%s' has %s free; make "
                "room before the first save\n",
                formatBytes(bytes), folder, formatBytes(space.available));
}

bool savesWhereItLoads(const Request& request) {
  return !request.save.empty() && !request.load.empty() && namesCheckpoint(request.load) &&
         isSameFile(checkpointFolder(request.load), request.save);
}

}  // namespace meshwright
