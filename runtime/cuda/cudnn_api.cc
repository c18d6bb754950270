#include "runtime/cuda/cudnn_api.h"

#include "absl/strings/str_cat.h"
#include "runtime/cuda/library.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cuda {
namespace {

CudnnApi api;

absl::Status load() {
  const std::string soname = absl::StrCat("libcudnn.so.", CUDNN_MAJOR);
  const std::string remedy =
      absl::StrCat("; install cuDNN ", CUDNN_MAJOR, ", and put its folder on LD_LIBRARY_PATH");
  absl::StatusOr<Library> opened = Library::openFromToolkit(soname);
  if (!opened.ok()) {
    return absl::FailedPreconditionError(
        absl::StrCat("cuDNN cannot be loaded (", opened.status().message(), ")", remedy));
  }
  Library& library = *opened;
  MW_CUDNN_FUNCTIONS(MW_BIND_FUNCTION)
  MW_RETURN_IF_ERROR(library.checkComplete());
  int major = 0;
  MW_RETURN_IF_ERROR(MW_CUDNN_CALL(cudnnGetProperty, MAJOR_VERSION, &major));
  if (major == CUDNN_MAJOR) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("'", soname, "' is of version ", major, remedy));
}

}  // namespace

absl::Status loadCudnn() {
  static const absl::Status status = load();
  return status;
}

const CudnnApi& cudnn() { return api; }

absl::Status cudnnStatus(const char* function, cudnnStatus_t result) {
  if (result == CUDNN_STATUS_SUCCESS) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat(function, " failed with ", api.cudnnGetErrorString(result)));
}

}  // namespace meshwright::cuda
