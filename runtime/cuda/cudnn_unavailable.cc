#include "runtime/cuda/convolution.h"

namespace meshwright::cuda {

absl::StatusOr<std::unique_ptr<Convolutions>> Convolutions::create(const Gpu&, CUstream) {
  return absl::UnimplementedError(
      "the program has a convolution, and this build has no cuDNN; install cuDNN 9, or set "
      "CUDNN_HOME, and build again");
}

}  // namespace meshwright::cuda
