#include "runtime/cuda/driver_api.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "runtime/cuda/library.h"
#include "runtime/support/status_macros.h"

namespace meshwright::cuda {
namespace {

// The kernels' PTX needs 12.1, and cuBLASLt needs a driver of its own major version.
constexpr int kLeastVersion = std::max(12010, CUDA_VERSION / 1000 * 1000);

DriverApi api;

std::string versionText(int version) {
  return absl::StrCat(version / 1000, ".", version % 1000 / 10);
}

absl::Status noGpu(std::string_view cause) {
  return absl::FailedPreconditionError(
      absl::StrCat("the program needs an NVIDIA GPU, and ", cause,
                   "; run it on a machine with a GPU, or compile it with --target cpu"));
}

absl::Status checkVersion() {
  if (api.cuDriverGetVersion == nullptr) return noGpu("libcuda.so.1 is not NVIDIA's driver");
  int version = 0;
  const CUresult result = api.cuDriverGetVersion(&version);
  if (result == CUDA_ERROR_STUB_LIBRARY) {
    return noGpu("the libcuda.so.1 that was found is the toolkit's stub, not a driver");
  }
  MW_RETURN_IF_ERROR(driverStatus("cuDriverGetVersion", result));
  if (version >= kLeastVersion) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("the NVIDIA driver is for CUDA ", versionText(version), ", and ",
                   versionText(kLeastVersion), " or later is needed; update the driver"));
}

absl::Status start() {
  const CUresult result = api.cuInit(0);
  int count = 0;
  if (result != CUDA_ERROR_NO_DEVICE) {
    if (result != CUDA_SUCCESS) return noGpu(driverStatus("cuInit", result).message());
    MW_RETURN_IF_ERROR(MW_DRIVER_CALL(cuDeviceGetCount, &count));
  }
  if (count > 0) return absl::OkStatus();
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) return noGpu("the driver finds none");
  return noGpu(absl::StrCat("the driver finds none with CUDA_VISIBLE_DEVICES='", visible, "'"));
}

absl::Status load() {
  absl::StatusOr<Library> opened = Library::open("libcuda.so.1");
  if (!opened.ok()) {
    return noGpu(absl::StrCat("no NVIDIA driver is installed (", opened.status().message(), ")"));
  }
  Library& library = *opened;
  MW_DRIVER_FUNCTIONS(MW_BIND_FUNCTION)
  MW_RETURN_IF_ERROR(checkVersion());
  MW_RETURN_IF_ERROR(library.checkComplete());
  return start();
}

}  // namespace

absl::Status loadDriver() {
  static const absl::Status status = load();
  return status;
}

const DriverApi& driver() { return api; }

absl::Status driverStatus(const char* function, CUresult result) {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  const char* name = nullptr;
  const char* text = nullptr;
  if (api.cuGetErrorName != nullptr) api.cuGetErrorName(result, &name);
  if (api.cuGetErrorString != nullptr) api.cuGetErrorString(result, &text);
  if (name == nullptr || text == nullptr) {
    return absl::InternalError(absl::StrCat(function, " failed with the CUDA error ", result));
  }
  return absl::InternalError(absl::StrCat(function, " failed with ", name, " (", text, ")"));
}

}  // namespace meshwright::cuda
