#include "frontend/onnx/recovery/contents.h"

#include <cstring>

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/raw_ostream.h"
#include "runtime/io/file.h"
#include "runtime/io/mapped_pages.h"
#include "runtime/program/data_type.h"
#include "runtime/support/status_macros.h"

namespace meshwright::onnx_import {
namespace {

/// About what the nodes that read a tensor take. A file for less would only use up mappings.
constexpr size_t kMostBytesHeld = 16 << 10;
constexpr int64_t kTile = 32;

/// Visits the offsets in bytes of each element of `matrix`, and of its place in the transpose,
/// until `visit` returns false.
template <typename Visit>
bool allElements(const HostTensor& matrix, Visit visit) {
  const auto [rows, columns] = std::pair(matrix.shape[0], matrix.shape[1]);
  const int64_t width = byteWidth(matrix.type);
  if (columns == 0) return true;
  PageTrail trail;
  for (int64_t top = 0; top < rows; top += kTile) {
    const int64_t bottom = std::min(top + kTile, rows);
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = top; i < bottom; ++i) {
        if (!visit((i * columns + j) * width, (j * rows + i) * width)) return false;
      }
    }
    trail.passed(matrix.data.subspan(top * columns * width, (bottom - top) * columns * width));
  }
  return true;
}

/// Without room for the file, the tensor stays in memory.
void moveToDisk(HostTensor& tensor) {
  int descriptor = -1;
  llvm::SmallString<128> path;
  if (llvm::sys::fs::createTemporaryFile("meshwright", "", descriptor, path)) return;
  const llvm::FileRemover remover(path);
  if (!FileDescriptor(descriptor).write(tensor.data, path.str()).ok()) return;
  if (const auto mapped = MappedFile::open(path.str().str()); mapped.ok()) {
    tensor.data = (*mapped)->bytes();
    tensor.owner = *mapped;
  }
}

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

}  // namespace

absl::StatusOr<HostTensor> transposedMatrix(const HostTensor& matrix) {
  HostTensor result{matrix.type, {matrix.shape[1], matrix.shape[0]}};
  MW_ASSIGN_OR_RETURN(const std::span<std::byte> data, allocateTensorData(result));
  const auto copyElementsOf = [&]<size_t kWidth> {
    allElements(matrix, [&](int64_t from, int64_t to) {
      std::memcpy(&data[to], &matrix.data[from], kWidth);
      return true;
    });
  };
  const int64_t width = byteWidth(matrix.type);
  if (width == 1) copyElementsOf.operator()<1>();
  if (width == 2) copyElementsOf.operator()<2>();
  if (width == 4) copyElementsOf.operator()<4>();
  if (width == 8) copyElementsOf.operator()<8>();
  if (data.size() > kMostBytesHeld) moveToDisk(result);
  return result;
}

bool isTransposeOf(const HostTensor& a, const HostTensor& b) {
  const int64_t width = byteWidth(a.type);
  if (a.type != b.type || a.shape.size() != 2 || b.shape != std::vector{a.shape[1], a.shape[0]} ||
      repeatsEvery(a.data, width)) {
    return false;
  }
  const bool isEqual = allElements(a, [&](int64_t here, int64_t there) {
    return std::memcmp(&a.data[here], &b.data[there], width) == 0;
  });
  PageTrail().passed(a.data);
  PageTrail().passed(b.data);
  return isEqual;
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
