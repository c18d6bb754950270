// Recognises the files that people give where another kind is wanted.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"

namespace meshwright {

enum class FileKind : uint8_t { kOther, kNpy, kPickle, kSafetensors, kTorchArchive, kZip };

// Looks only at the first bytes.
FileKind kindOfFile(std::string_view contents);

// An error if the file is empty, or is what a failed download leaves: a Git LFS pointer or a page.
absl::Status checkIsDownloaded(std::string_view path, std::string_view contents);

// A parser's error, with the file named. Too little memory is not the file's fault.
absl::Status asErrorOfFile(const absl::Status& status, std::string_view path,
                           std::string_view format);

}  // namespace meshwright
