#include "runtime/io/file_kind.h"

#include "absl/strings/match.h"
#include "runtime/support/errors.h"

namespace meshwright {

FileKind kindOfFile(std::string_view contents) {
  constexpr size_t kFirstNameEnd = 512;
  // First, since a header's length may look like the start of any other kind.
  if (contents.size() > 8 && contents.substr(4, 5) == std::string_view("\0\0\0\0{", 5)) {
    return FileKind::kSafetensors;
  }
  if (contents.starts_with("\x93NUMPY")) return FileKind::kNpy;
  if (contents.starts_with("PK\3\4") || contents.starts_with("PK\5\6")) {
    return absl::StrContains(contents.substr(0, kFirstNameEnd), "/data.pkl")
               ? FileKind::kTorchArchive
               : FileKind::kZip;
  }
  const bool isPickle =
      contents.size() > 1 && contents[0] == '\x80' && contents[1] >= 2 && contents[1] <= 5;
  return isPickle ? FileKind::kPickle : FileKind::kOther;
}

absl::Status checkIsDownloaded(std::string_view path, std::string_view contents) {
  if (contents.empty()) return invalidInput("'", path, "' is empty; write or copy it again");
  if (contents.starts_with("version https://git-lfs")) {
    return invalidInput("'", path, "' is a Git LFS pointer, and not the file that it stands for; ",
                        "fetch that with `git lfs pull`");
  }
  if (absl::StartsWithIgnoreCase(contents, "<!doctype html") ||
      absl::StartsWithIgnoreCase(contents, "<html")) {
    return invalidInput("'", path, "' is a web page; download the file itself, and not the page ",
                        "that shows it");
  }
  return absl::OkStatus();
}

absl::Status asErrorOfFile(const absl::Status& status, std::string_view path,
                           std::string_view format) {
  return withPrefix(status, absl::IsResourceExhausted(status)
                                ? absl::StrCat("cannot read '", path, "': ")
                                : absl::StrCat("'", path, "' is not a valid ", format, " file: "));
}

}  // namespace meshwright
