#include "frontend/onnx/recovery/transposes.h"

#include <unistd.h>

#include <cstring>

#include "frontend/onnx/recovery/contents.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "runtime/io/file.h"
#include "runtime/io/mapped_pages.h"
#include "runtime/program/data_type.h"
#include "runtime/support/status_macros.h"

namespace meshwright::onnx_import {
namespace {

/// About what the nodes that read a tensor take. A file for less would only use up mappings.
constexpr size_t kMostBytesHeld = 16 << 10;
/// A tile's row is about a page, and a strip's rows stay in the processor's cache.
constexpr int64_t kTileSide = 1024;
constexpr int64_t kStripRows = 16;

struct MatrixTile {
  int64_t top, left, rows, columns;
};

template <size_t kWidth>
void transposeTileOf(const HostTensor& matrix, MatrixTile tile, std::span<std::byte> result) {
  const int64_t stride = matrix.shape[1] * kWidth;
  const std::span source = matrix.data.subspan((tile.top * stride) + (tile.left * kWidth));
  PageTrail trail;
  for (int64_t first = 0; first < tile.rows; first += kStripRows) {
    const int64_t end = std::min(first + kStripRows, tile.rows);
    for (int64_t j = 0; j < tile.columns; ++j) {
      for (int64_t i = first; i < end; ++i) {
        std::memcpy(&result[(j * tile.rows + i) * kWidth], &source[(i * stride) + (j * kWidth)],
                    kWidth);
      }
    }
    for (int64_t i = first; i < end; ++i) {
      trail.passed(source.subspan(i * stride, tile.columns * kWidth));
    }
  }
}

void transposeTile(const HostTensor& matrix, MatrixTile tile, std::span<std::byte> result) {
  const int64_t width = byteWidth(matrix.type);
  if (width == 1) transposeTileOf<1>(matrix, tile, result);
  if (width == 2) transposeTileOf<2>(matrix, tile, result);
  if (width == 4) transposeTileOf<4>(matrix, tile, result);
  if (width == 8) transposeTileOf<8>(matrix, tile, result);
}

/// Visits the stretches that make up the transpose of `matrix`, each with its offset in bytes,
/// until `visit` returns false.
bool allOfTranspose(const HostTensor& matrix,
                    llvm::function_ref<bool(int64_t, std::span<const std::byte>)> visit) {
  if (matrix.data.empty()) return true;
  const auto [rows, columns] = std::pair(matrix.shape[0], matrix.shape[1]);
  const int64_t width = byteWidth(matrix.type);
  std::vector<std::byte> buffer(std::min(rows, kTileSide) * std::min(columns, kTileSide) * width);
  for (int64_t left = 0; left < columns; left += kTileSide) {
    for (int64_t top = 0; top < rows; top += kTileSide) {
      const MatrixTile tile{top, left, std::min(kTileSide, rows - top),
                            std::min(kTileSide, columns - left)};
      transposeTile(matrix, tile, buffer);
      // Whole rows of the transpose follow one another.
      const int64_t together = tile.rows == rows ? tile.columns : 1;
      for (int64_t j = 0; j < tile.columns; j += together) {
        const auto stretch =
            std::span(buffer).subspan(j * tile.rows * width, together * tile.rows * width);
        if (!visit(((left + j) * rows + top) * width, stretch)) return false;
      }
    }
  }
  return true;
}

std::shared_ptr<const MappedFile> transposeIntoFile(const HostTensor& matrix) {
  int descriptor = -1;
  llvm::SmallString<128> path;
  if (llvm::sys::fs::createTemporaryFile("meshwright", "", descriptor, path)) return nullptr;
  const llvm::FileRemover remover(path);
  const FileDescriptor file(descriptor);
  const bool isWritten = allOfTranspose(matrix, [&](int64_t at, std::span<const std::byte> bytes) {
    return pwrite(file.get(), bytes.data(), bytes.size(), at) == std::ssize(bytes);
  });
  return isWritten ? MappedFile::open(path.str().str()).value_or(nullptr) : nullptr;
}

}  // namespace

absl::StatusOr<HostTensor> transposedMatrix(const HostTensor& matrix) {
  HostTensor result{matrix.type, {matrix.shape[1], matrix.shape[0]}};
  if (const auto file = matrix.data.size() > kMostBytesHeld ? transposeIntoFile(matrix) : nullptr) {
    result.data = file->bytes();
    result.owner = file;
    return result;
  }
  MW_ASSIGN_OR_RETURN(const std::span<std::byte> data, allocateTensorData(result));
  allOfTranspose(matrix, [&](int64_t at, std::span<const std::byte> bytes) {
    std::memcpy(&data[at], bytes.data(), bytes.size());
    return true;
  });
  return result;
}

bool isTransposeOf(const HostTensor& a, const HostTensor& b) {
  if (a.type != b.type || a.shape.size() != 2 || b.shape != std::vector{a.shape[1], a.shape[0]} ||
      repeatsEvery(a.data, byteWidth(a.type))) {
    return false;
  }
  PageTrail trail;
  return allOfTranspose(a, [&](int64_t at, std::span<const std::byte> bytes) {
    const std::span other = b.data.subspan(at, bytes.size());
    const bool isEqual = std::memcmp(other.data(), bytes.data(), bytes.size()) == 0;
    trail.passed(other);
    return isEqual;
  });
}

}  // namespace meshwright::onnx_import
