// cuDNN's functions for its handle and descriptors.
#include <algorithm>

#include "tests/emulator/core/call.h"
#include "tests/emulator/core/handles.h"
#include "tests/emulator/core/stream.h"
#include "tests/emulator/cudnn/convolution.h"

using namespace meshwright::emulator;
using namespace meshwright::emulator::cudnn;

namespace {

std::vector<int> listOf(const char* name, const int* values, int count, int lowest) {
  require(values != nullptr, "the ", name, " are null");
  std::vector<int> list(values, values + count);
  require(std::ranges::min(list) >= lowest, "one of the ", name, " is below ", lowest);
  return list;
}

cudaDataType floatTypeOf(cudnnDataType_t type) {
  if (type == CUDNN_DATA_HALF) return CUDA_R_16F;
  if (type == CUDNN_DATA_BFLOAT16) return CUDA_R_16BF;
  require(type == CUDNN_DATA_FLOAT, "data type ", type, " is not emulated");
  return CUDA_R_32F;
}

std::vector<int> sizesOf(int rank, const int* sizes) {
  require(rank == 4 || rank == 5, "a convolution's tensors have 4 or 5 dimensions, not ", rank);
  return listOf("sizes", sizes, rank, 1);
}

}  // namespace

cudnnStatus_t cudnnGetProperty(libraryPropertyType type, int* value) {
  require(type == MAJOR_VERSION, "property ", type, " is not emulated");
  output(value) = CUDNN_MAJOR;
  return CUDNN_STATUS_SUCCESS;
}

const char* cudnnGetErrorString(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return "CUDNN_STATUS_SUCCESS";
  return status == CUDNN_STATUS_NOT_SUPPORTED ? "CUDNN_STATUS_NOT_SUPPORTED" : "<unknown>";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* result) {
  const Call call;
  requireNoCapture();
  Handles<Library>::add(result, std::make_shared<Library>(currentDevice()));
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  const Call call;
  requireNoCapture();
  requireCurrent(Handles<Library>::remove(handle)->resource.device(), Library::kKind);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  const Call call;
  Stream::current(stream);
  Handles<Library>::get(handle)->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* result) {
  const Call call;
  Handles<Tensor>::add(result, std::make_shared<Tensor>());
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t handle) {
  const Call call;
  Handles<Tensor>::remove(handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* result) {
  const Call call;
  Handles<Filter>::add(result, std::make_shared<Filter>());
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t handle) {
  const Call call;
  Handles<Filter>::remove(handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* result) {
  const Call call;
  Handles<Windows>::add(result, std::make_shared<Windows>());
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t handle) {
  const Call call;
  Handles<Windows>::remove(handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t handle, cudnnDataType_t type,
                                         int rank, const int sizes[], const int strides[]) {
  const Call call;
  *Handles<Tensor>::get(handle) = {floatTypeOf(type), sizesOf(rank, sizes)};
  int64_t dense = 1;
  for (int dim = rank - 1; dim >= 0; --dim) {
    require(strides && strides[dim] == dense, "only dense, row-major tensors are emulated");
    dense *= sizes[dim];
  }
  return dense <= INT32_MAX ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t handle, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int rank, const int sizes[]) {
  const Call call;
  require(format == CUDNN_TENSOR_NCHW, "format ", format, " is not emulated");
  *Handles<Filter>::get(handle) = {floatTypeOf(type), sizesOf(rank, sizes)};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t handle, int rank,
                                              const int paddings[], const int strides[],
                                              const int dilations[], cudnnConvolutionMode_t mode,
                                              cudnnDataType_t computeType) {
  const Call call;
  require(rank == 2 || rank == 3, "a convolution has 2 or 3 dimensions, not ", rank);
  require(mode == CUDNN_CROSS_CORRELATION && computeType == CUDNN_DATA_FLOAT,
          "only cross-correlation in float32 is emulated");
  Windows& windows = *Handles<Windows>::get(handle);
  windows.paddings = listOf("paddings", paddings, rank, 0);
  windows.strides = listOf("strides", strides, rank, 1);
  windows.dilations = listOf("dilations", dilations, rank, 1);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t handle, int groups) {
  const Call call;
  require(groups > 0, "the group count is ", groups);
  Handles<Windows>::get(handle)->groups = groups;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t handle,
                                          cudnnMathType_t math) {
  const Call call;
  Handles<Windows>::get(handle)->math = math;
  return CUDNN_STATUS_SUCCESS;
}
