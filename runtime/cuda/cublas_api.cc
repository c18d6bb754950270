#include "runtime/cuda/cublas_api.h"

#include "absl/strings/str_cat.h"
#include "runtime/cuda/library.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cuda {
namespace {

CublasApi api;

absl::Status load() {
  const std::string soname = absl::StrCat("libcublasLt.so.", CUBLAS_VER_MAJOR);
  const std::string remedy = absl::StrCat("; install cuBLAS ", CUBLAS_VER_MAJOR,
                                          ", and put its folder on LD_LIBRARY_PATH");
  absl::StatusOr<Library> opened = Library::openFromToolkit(soname);
  if (!opened.ok()) {
    return absl::FailedPreconditionError(
        absl::StrCat("cuBLASLt cannot be loaded (", opened.status().message(), ")", remedy));
  }
  Library& library = *opened;
  MW_CUBLAS_FUNCTIONS(MW_BIND_FUNCTION)
  MW_RETURN_IF_ERROR(library.checkComplete());
  const size_t major = api.cublasLtGetVersion() / 10000;
  if (major == CUBLAS_VER_MAJOR) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("'", soname, "' is of version ", major, remedy));
}

}  // namespace

absl::Status loadCublas() {
  static const absl::Status status = load();
  return status;
}

const CublasApi& cublas() { return api; }

absl::Status cublasStatus(const char* function, cublasStatus_t result) {
  if (result == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat(function, " failed with ", api.cublasLtGetStatusName(result)));
}

}  // namespace meshwright::cuda
