#include "runtime/cuda/nccl_api.h"

#include "absl/strings/str_cat.h"
#include "runtime/cuda/library.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cuda {
namespace {

constexpr int kLeastVersion = NCCL_VERSION(2, 18, 0);

NcclApi api;

std::string versionText(int code) {
  const int perMajor = code < NCCL_VERSION(2, 9, 0) ? 1000 : 10000;
  return absl::StrCat(code / perMajor, ".", code % perMajor / 100);
}

absl::Status unusable(std::string_view cause) {
  return absl::FailedPreconditionError(
      absl::StrCat("a program of several GPUs needs NCCL, which ", cause, "; install NCCL ",
                   versionText(kLeastVersion), " or later, and put its folder on LD_LIBRARY_PATH"));
}

absl::Status load() {
  absl::StatusOr<Library> opened = Library::openFromToolkit("libnccl.so.2");
  if (!opened.ok()) {
    return unusable(absl::StrCat("cannot be loaded (", opened.status().message(), ")"));
  }
  Library& library = *opened;
  MW_NCCL_FUNCTIONS(MW_BIND_FUNCTION)
  int version = 0;
  if (api.ncclGetVersion != nullptr && api.ncclGetVersion(&version) == ncclSuccess &&
      version < kLeastVersion) {
    return unusable(absl::StrCat("is of version ", versionText(version), " here"));
  }
  return library.checkComplete();
}

}  // namespace

absl::Status loadNccl() {
  static const absl::Status status = load();
  return status;
}

const NcclApi& nccl() { return api; }

absl::Status ncclStatus(const char* function, ncclResult_t result) {
  if (result == ncclSuccess || result == ncclInProgress) return absl::OkStatus();
  const char* detail = api.ncclGetLastError(nullptr);
  const bool hasDetail = detail != nullptr && *detail != '\0';
  return absl::InternalError(absl::StrCat(function, " failed: ", api.ncclGetErrorString(result),
                                          hasDetail ? absl::StrCat(" (", detail, ")") : ""));
}

}  // namespace meshwright::cuda
