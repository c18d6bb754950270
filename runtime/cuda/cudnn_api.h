// The functions of cuDNN that the runtime calls.
#pragma once

#include <cudnn.h>

#include "absl/status/status.h"

#define MW_CUDNN_FUNCTIONS(X)                       \
  X(cudnnGetProperty)                               \
  X(cudnnGetErrorString)                            \
  X(cudnnCreate)                                    \
  X(cudnnDestroy)                                   \
  X(cudnnSetStream)                                 \
  X(cudnnCreateTensorDescriptor)                    \
  X(cudnnDestroyTensorDescriptor)                   \
  X(cudnnSetTensorNdDescriptor)                     \
  X(cudnnCreateFilterDescriptor)                    \
  X(cudnnDestroyFilterDescriptor)                   \
  X(cudnnSetFilterNdDescriptor)                     \
  X(cudnnCreateConvolutionDescriptor)               \
  X(cudnnDestroyConvolutionDescriptor)              \
  X(cudnnSetConvolutionNdDescriptor)                \
  X(cudnnSetConvolutionGroupCount)                  \
  X(cudnnSetConvolutionMathType)                    \
  X(cudnnGetConvolutionForwardAlgorithm_v7)         \
  X(cudnnGetConvolutionBackwardDataAlgorithm_v7)    \
  X(cudnnGetConvolutionBackwardFilterAlgorithm_v7)  \
  X(cudnnGetConvolutionForwardWorkspaceSize)        \
  X(cudnnGetConvolutionBackwardDataWorkspaceSize)   \
  X(cudnnGetConvolutionBackwardFilterWorkspaceSize) \
  X(cudnnConvolutionForward)                        \
  X(cudnnConvolutionBackwardData)                   \
  X(cudnnConvolutionBackwardFilter)

namespace meshwright::cuda {

struct CudnnApi {
#define MW_MEMBER(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  MW_CUDNN_FUNCTIONS(MW_MEMBER)  // NOLINT(readability-identifier-naming): the library's names.
#undef MW_MEMBER
};

// Loads the libcudnn of the headers' major version, once for the process.
absl::Status loadCudnn();
// After loadCudnn() has succeeded.
const CudnnApi& cudnn();

absl::Status cudnnStatus(const char* function, cudnnStatus_t result);

#define MW_CUDNN_CALL(function, ...) \
  ::meshwright::cuda::cudnnStatus(#function, ::meshwright::cuda::cudnn().function(__VA_ARGS__))

}  // namespace meshwright::cuda
