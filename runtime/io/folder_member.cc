#include "runtime/io/folder_member.h"

#include <sys/stat.h>

#include <algorithm>

#include "runtime/support/errors.h"
#include "runtime/support/status_macros.h"

namespace meshwright {
namespace {

namespace fs = std::filesystem;

bool liesBelow(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, file).in1 == folder.end();
}

// CACHE/MODEL/snapshots/REVISION/ holds links into CACHE/MODEL/blobs/, and that may hold links into
// CACHE/blobs/. Both paths have their links resolved.
bool isBlobOfSnapshot(const fs::path& file, fs::path folder) {
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    const fs::path model = folder.parent_path();
    if (folder.filename() == "snapshots" &&
        (liesBelow(file, model / "blobs") || liesBelow(file, model.parent_path() / "blobs"))) {
      return true;
    }
  }
  return false;
}

bool climbsOut(const fs::path& name) {
  return name.is_absolute() || std::ranges::count(name.lexically_normal(), "..") > 0;
}

}  // namespace

bool isShardName(std::string_view name) {
  return name.ends_with(".safetensors") &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

absl::Status checkIsPlainFile(const fs::path& path) {
  struct stat facts{};
  if (stat(path.c_str(), &facts) != 0) return fileError("read", path.string());
  if (S_ISREG(facts.st_mode)) return absl::OkStatus();
  const char* kind = S_ISDIR(facts.st_mode)    ? "folder"
                     : S_ISFIFO(facts.st_mode) ? "pipe"
                                               : "device";
  return invalidInput("cannot read '", path.string(), "': it is a ", kind,
                      "; put a file in its place");
}

absl::StatusOr<std::string> folderMember(const fs::path& referrer, std::string_view name) {
  if (name.find('\0') != std::string_view::npos || climbsOut(name)) {
    return invalidInput("'", name, "' is outside the folder of '", referrer.string(),
                        "'; put the file in that folder, and name it from there");
  }
  const fs::path named = referrer.parent_path() / name;
  MW_RETURN_IF_ERROR(checkIsPlainFile(named));
  std::error_code error;
  const fs::path file = fs::canonical(named, error);
  const fs::path folder = fs::canonical(fs::absolute(referrer, error).parent_path(), error);
  if (!file.empty() && (liesBelow(file, folder) || isBlobOfSnapshot(file, folder) ||
                        file.parent_path() == fs::canonical(referrer, error).parent_path())) {
    return named.string();
  }
  return invalidInput("'", named.string(), "' is a link that leads out of the folder of '",
                      referrer.string(), "'; put the file itself there");
}

}  // namespace meshwright
