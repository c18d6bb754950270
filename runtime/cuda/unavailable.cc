// The CUDA back end of a build that has no toolkit.
#include "runtime/cuda/backend.h"

namespace meshwright::cuda {
namespace {

absl::Status unavailable() {
  return absl::UnimplementedError(
      "the program needs an NVIDIA GPU, and this runtime was built without the CUDA toolkit; build "
      "it with the toolkit, or compile the program with --target cpu");
}

}  // namespace

absl::StatusOr<int> deviceCount() { return unavailable(); }

absl::StatusOr<std::unique_ptr<Device>> createDevice(const program::Program&, int, const Options&) {
  return unavailable();
}

absl::StatusOr<std::unique_ptr<Transport>> createNcclTransport(std::unique_ptr<Transport>) {
  return unavailable();
}

}  // namespace meshwright::cuda
