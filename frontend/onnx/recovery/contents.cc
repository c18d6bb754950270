#include "frontend/onnx/recovery/contents.h"

#include <cstring>

#include "runtime/io/mapped_pages.h"
#include "runtime/support/status_macros.h"

namespace meshwright::onnx_import {

bool repeatsEvery(std::span<const std::byte> data, size_t period) {
  if (period >= data.size()) return true;
  bool repeats = true;
  PageTrail earlierTrail;
  PageTrail().inChunks(data.subspan(period), [&](std::span<const std::byte> chunk) {
    if (!repeats) return;
    const std::span earlier(chunk.data() - period, chunk.size());
    repeats = std::memcmp(earlier.data(), chunk.data(), chunk.size()) == 0;
    earlierTrail.passed(earlier);
  });
  return repeats;
}

absl::StatusOr<HostTensor> zeroVector(const HostTensor& like, int64_t size) {
  HostTensor zeros{like.type, {size}};
  MW_ASSIGN_OR_RETURN(const std::span<std::byte> data, allocateTensorData(zeros));
  std::ranges::fill(data, std::byte{0});
  return zeros;
}

HostTensor withoutRepeats(HostTensor tensor) {
  for (int64_t& size : tensor.shape) {
    if (size == 0 || !repeatsEvery(tensor.data, tensor.data.size() / size)) break;
    tensor.data = tensor.data.first(tensor.data.size() / size);
    size = 1;
  }
  return tensor;
}

}  // namespace meshwright::onnx_import
