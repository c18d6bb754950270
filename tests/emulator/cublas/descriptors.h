// What cuBLASLt's handles stand for.
#pragma once

#include <cublasLt.h>

#include <array>
#include <cstdint>

#include "tests/emulator/core/context.h"
#include "tests/emulator/core/floats.h"

namespace meshwright::emulator {

struct Library {
  static constexpr const char* kKind = "cuBLASLt handle";

  explicit Library(Ordinal device) : resource(device, "a cuBLASLt handle") {}

  Resource resource;
};

struct Layout {
  static constexpr const char* kKind = "matrix layout";

  cudaDataType type;
  uint64_t rows;
  uint64_t columns;
  int64_t leading;
  int32_t order = CUBLASLT_ORDER_COL;
  int32_t batches = 1;
  int64_t batchStride = 0;

  bool operator==(const Layout&) const = default;

  uint64_t elementBytes() const { return bytesOf(type); }
  // A line is contiguous: a column, or in row order a row.
  uint64_t lines() const { return order == CUBLASLT_ORDER_COL ? columns : rows; }
  uint64_t lineLength() const { return order == CUBLASLT_ORDER_COL ? rows : columns; }
};

struct Operation {
  static constexpr const char* kKind = "matmul descriptor";

  cublasComputeType_t computeType;
  cudaDataType scaleType;
  int32_t transposeA = CUBLAS_OP_N;
  int32_t transposeB = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  uint64_t bias = 0;
  int64_t biasBatchStride = 0;

  bool hasBias() const { return epilogue & CUBLASLT_EPILOGUE_BIAS; }
  bool hasRelu() const { return epilogue & CUBLASLT_EPILOGUE_RELU; }
  bool hasGelu() const { return epilogue & CUBLASLT_EPILOGUE_GELU; }
};

struct Preference {
  static constexpr const char* kKind = "matmul preference";

  uint64_t workspaceBytes = 0;
  uint32_t reductionSchemes = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignments = {256, 256, 256, 256};  // Of A, B, C and D.
};

}  // namespace meshwright::emulator
