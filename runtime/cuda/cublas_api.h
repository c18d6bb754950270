// The functions of cuBLASLt that the runtime calls.
#pragma once

#include <cublasLt.h>

#include "absl/status/status.h"

// The attributes that are set:
// - of a matmul: TRANSA, TRANSB, EPILOGUE (BIAS, RELU, GELU and their pairs) and BIAS_POINTER;
// - of a layout, which is always column-major: BATCH_COUNT and STRIDED_BATCH_OFFSET;
// - of a preference: MAX_WORKSPACE_BYTES, REDUCTION_SCHEME_MASK and MIN_ALIGNMENT_[ABCD]_BYTES.
#define MW_CUBLAS_FUNCTIONS(X)            \
  X(cublasLtGetVersion)                   \
  X(cublasLtGetStatusName)                \
  X(cublasLtCreate)                       \
  X(cublasLtDestroy)                      \
  X(cublasLtMatmulDescCreate)             \
  X(cublasLtMatmulDescDestroy)            \
  X(cublasLtMatmulDescSetAttribute)       \
  X(cublasLtMatrixLayoutCreate)           \
  X(cublasLtMatrixLayoutDestroy)          \
  X(cublasLtMatrixLayoutSetAttribute)     \
  X(cublasLtMatmulPreferenceCreate)       \
  X(cublasLtMatmulPreferenceDestroy)      \
  X(cublasLtMatmulPreferenceSetAttribute) \
  X(cublasLtMatmulAlgoGetHeuristic)       \
  X(cublasLtMatmul)

namespace meshwright::cuda {

struct CublasApi {
#define MW_MEMBER(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  MW_CUBLAS_FUNCTIONS(MW_MEMBER)
#undef MW_MEMBER
};

// Loads the libcublasLt of the headers' major version, once for the process.
absl::Status loadCublas();
// After loadCublas() has succeeded.
const CublasApi& cublas();

absl::Status cublasStatus(const char* function, cublasStatus_t result);

#define MW_CUBLAS_CALL(function, ...) \
  ::meshwright::cuda::cublasStatus(#function, ::meshwright::cuda::cublas().function(__VA_ARGS__))

}  // namespace meshwright::cuda
