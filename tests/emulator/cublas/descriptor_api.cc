// cuBLASLt's functions for its handle and descriptors.
#include <cstring>

#include "tests/emulator/core/call.h"
#include "tests/emulator/core/handles.h"
#include "tests/emulator/core/stream.h"
#include "tests/emulator/cublas/descriptors.h"

using namespace meshwright::emulator;

namespace {

struct Value {
  const void* data;
  size_t bytes;

  // The field has the type that the header gives for its attribute.
  template <typename T>
  cublasStatus_t copyTo(T& field) const {
    require(data && bytes == sizeof(T), "the attribute takes ", sizeof(T), " bytes, not ",
            data ? bytes : 0);
    std::memcpy(&field, data, bytes);
    return CUBLAS_STATUS_SUCCESS;
  }
};

template <typename T, typename Handle, typename... Fields>
cublasStatus_t create(Handle* result, Fields... fields) {
  Handles<T>::add(result, std::make_shared<T>(fields...));
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T>
cublasStatus_t destroy(const void* handle) {
  Handles<T>::remove(handle);
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

size_t cublasLtGetVersion() { return CUBLAS_VERSION; }

const char* cublasLtGetStatusName(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return "CUBLAS_STATUS_SUCCESS";
  return status == CUBLAS_STATUS_NOT_SUPPORTED ? "CUBLAS_STATUS_NOT_SUPPORTED" : "<unknown>";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* result) {
  const Call call;
  requireNoCapture();
  return create<Library>(result, currentDevice());
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  const Call call;
  requireNoCapture();
  // The documentation says that this call synchronizes the device.
  const Clock work = workOf(Handles<Library>::get(handle)->resource.device());
  awaitWork(work);
  hostLearns(work);
  return destroy<Library>(handle);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* result,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType) {
  const Call call;
  return create<Operation>(result, computeType, scaleType);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
  const Call call;
  return destroy<Operation>(handle);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* data, size_t bytes) {
  const Call call;
  Operation& operation = *Handles<Operation>::get(handle);
  const Value value = {data, bytes};
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
      return value.copyTo(operation.transposeA);
    case CUBLASLT_MATMUL_DESC_TRANSB:
      return value.copyTo(operation.transposeB);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
      return value.copyTo(operation.epilogue);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
      return value.copyTo(operation.bias);
    case CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE:
      return value.copyTo(operation.biasBatchStride);
    default:
      violation("attribute ", static_cast<int>(attribute), " is not emulated");
  }
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* result, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  const Call call;
  require(type == CUDA_R_32F || type == CUDA_R_64F || isHalf(type),
          "only real floats of 16 bits or more are emulated");
  return create<Layout>(result, type, rows, columns, leading);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
  const Call call;
  return destroy<Layout>(handle);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* data, size_t bytes) {
  const Call call;
  Layout& layout = *Handles<Layout>::get(handle);
  const Value value = {data, bytes};
  switch (attribute) {
    case CUBLASLT_MATRIX_LAYOUT_ORDER:
      return value.copyTo(layout.order);
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT:
      return value.copyTo(layout.batches);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
      return value.copyTo(layout.batchStride);
    default:
      violation("attribute ", static_cast<int>(attribute), " is not emulated");
  }
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* result) {
  const Call call;
  return create<Preference>(result);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
  const Call call;
  return destroy<Preference>(handle);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* data, size_t bytes) {
  const Call call;
  Preference& preference = *Handles<Preference>::get(handle);
  const Value value = {data, bytes};
  switch (attribute) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
      return value.copyTo(preference.workspaceBytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
      return value.copyTo(preference.reductionSchemes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
      return value.copyTo(
          preference.alignments[attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES]);
    default:
      violation("attribute ", static_cast<int>(attribute), " is not emulated");
  }
}
