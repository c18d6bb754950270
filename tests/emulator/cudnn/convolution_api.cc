// cuDNN's convolutions, their heuristics, and the rules that both apply.
#include <algorithm>
#include <span>

#include "tests/emulator/core/call.h"
#include "tests/emulator/core/handles.h"
#include "tests/emulator/core/memory.h"
#include "tests/emulator/core/stream.h"
#include "tests/emulator/cudnn/convolution.h"

using namespace meshwright::emulator;
using namespace meshwright::emulator::cudnn;

namespace {

constexpr uint64_t kAlignment = 16;

struct Algorithm {
  int number;
  bool isRepeatable;
  bool isSupported;
};

// In the heuristic's order, which puts first what a caller has to pass over.
std::span<const Algorithm> algorithmsFor(Role written) {
  static constexpr Algorithm kForward[] = {{CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD, true, false},
                                           {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, true, true}};
  static constexpr Algorithm kData[] = {{CUDNN_CONVOLUTION_BWD_DATA_ALGO_0, false, true},
                                        {CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, true, true}};
  static constexpr Algorithm kFilter[] = {{CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3, false, true},
                                          {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, true, true}};
  return std::array<std::span<const Algorithm>, 3>{kData, kFilter, kForward}[written];
}

bool canRun(const Algorithm& algorithm, const Convolution& convolution) {
  const std::vector<int>& dilations = convolution.windows.dilations;
  const bool isHardGradient =
      convolution.written != kY && dilations.size() == 3 && std::ranges::max(dilations) > 1;
  return algorithm.isSupported && !(isHardGradient && algorithm.isRepeatable);
}

// Null if the library declines it.
const Algorithm* find(const Convolution& convolution, int number) {
  for (const Algorithm& algorithm : algorithmsFor(convolution.written)) {
    if (algorithm.number == number && canRun(algorithm, convolution)) return &algorithm;
  }
  return nullptr;
}

// It differs between problems, so that a caller has to keep the largest.
uint64_t workspaceFor(const Convolution& convolution) {
  return convolution.bytesOf(convolution.written) + convolution.bytesOf(kW);
}

Convolution describe(Role written, cudnnHandle_t library, cudnnTensorDescriptor_t xHandle,
                     cudnnFilterDescriptor_t wHandle, cudnnTensorDescriptor_t yHandle,
                     cudnnConvolutionDescriptor_t windowsHandle) {
  requireCurrent(Handles<Library>::get(library)->resource.device(), Library::kKind);
  const Windows& windows = *Handles<Windows>::get(windowsHandle);
  const std::vector<int>& x = Handles<Tensor>::get(xHandle)->sizes;
  const std::vector<int>& w = Handles<Filter>::get(wHandle)->sizes;
  const std::vector<int>& y = Handles<Tensor>::get(yHandle)->sizes;
  require(x.size() == windows.strides.size() + 2 && w.size() == x.size() && y.size() == x.size(),
          "the descriptors are not all set, or differ in their number of dimensions");
  require(
      x[0] == y[0] && x[1] == w[1] * windows.groups && y[1] == w[0] && w[0] % windows.groups == 0,
      "the batches or the channels do not fit, with ", windows.groups, " groups");
  for (size_t dim = 0; dim < windows.strides.size(); ++dim) {
    const int room =
        x[dim + 2] + 2 * windows.paddings[dim] - (w[dim + 2] - 1) * windows.dilations[dim] - 1;
    require(room >= 0 && y[dim + 2] == room / windows.strides[dim] + 1, "y cannot have ",
            y[dim + 2], " elements along dimension ", dim + 2);
  }
  const cudaDataType type = Handles<Filter>::get(wHandle)->type;
  require(
      Handles<Tensor>::get(xHandle)->type == type && Handles<Tensor>::get(yHandle)->type == type,
      "the tensors differ in type");
  return {written, type, windows, {x, w, y}};
}

template <typename Rating>
cudnnStatus_t rate(const Convolution& convolution, int requested, int* returned, Rating* ratings) {
  require(requested > 0 && ratings, "no algorithm is requested");
  output(returned) = 0;
  for (const Algorithm& algorithm : algorithmsFor(convolution.written)) {
    if (*returned == requested) break;
    ratings[(*returned)++] = {
        .algo = static_cast<decltype(Rating::algo)>(algorithm.number),
        .status =
            canRun(algorithm, convolution) ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED,
        .determinism = algorithm.isRepeatable ? CUDNN_DETERMINISTIC : CUDNN_NON_DETERMINISTIC};
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t measure(const Convolution& convolution, int number, size_t* bytes) {
  if (!find(convolution, number)) return CUDNN_STATUS_NOT_SUPPORTED;
  output(bytes) = workspaceFor(convolution);
  return CUDNN_STATUS_SUCCESS;
}

float hostScalar(const void* pointer) {
  require(pointer && !isDeviceAddress(addressOf(pointer)), "alpha and beta must be on the host");
  return *static_cast<const float*>(pointer);
}

cudnnStatus_t run(cudnnHandle_t library, Convolution convolution, int number,
                  const std::array<const void*, 3>& tensors, const void* alpha, const void* beta,
                  void* workspace, size_t workspaceBytes) {
  const Algorithm* algorithm = find(convolution, number);
  if (!algorithm) return CUDNN_STATUS_NOT_SUPPORTED;
  require(algorithm->isRepeatable, "algorithm ", number, " adds in no fixed order");
  require(convolution.windows.math != CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION,
          "the math type lets the library round to float16");
  require(hostScalar(alpha) == 1 && hostScalar(beta) == 0, "only alpha 1 and beta 0 are emulated");
  convolution.workspace = addressOf(workspace);
  convolution.workspaceBytes = workspaceBytes;
  require(workspaceBytes >= workspaceFor(convolution), "the workspace has ", workspaceBytes,
          " bytes, but the algorithm needs ", workspaceFor(convolution));
  require(convolution.workspace % kAlignment == 0, "the workspace is not aligned");
  std::ranges::transform(tensors, convolution.addresses.begin(), addressOf);
  const uint64_t result = convolution.addresses[convolution.written];
  for (const Role role : {kX, kW, kY}) {
    const uint64_t begin = convolution.addresses[role];
    const uint64_t end = begin + convolution.bytesOf(role);
    require(begin % kAlignment == 0, "a tensor is not aligned to 16 bytes");
    require(role == convolution.written || end <= result ||
                result + convolution.bytesOf(convolution.written) <= begin,
            "an input overlaps the result");
    require(end <= convolution.workspace || convolution.workspace + workspaceBytes <= begin,
            "a tensor overlaps the workspace");
  }
  Stream::current(Handles<Library>::get(library)->stream)
      ->enqueue(simpleWork("a convolution", convolution));
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(
    cudnnHandle_t library, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t windows, cudnnTensorDescriptor_t y, int requested, int* returned,
    cudnnConvolutionFwdAlgoPerf_t* ratings) {
  const Call call;
  return rate(describe(kY, library, x, w, y, windows), requested, returned, ratings);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t library, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t windows, cudnnTensorDescriptor_t y,
    cudnnConvolutionFwdAlgo_t algorithm, size_t* bytes) {
  const Call call;
  return measure(describe(kY, library, x, w, y, windows), algorithm, bytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t library, const void* alpha,
                                      cudnnTensorDescriptor_t x, const void* xData,
                                      cudnnFilterDescriptor_t w, const void* wData,
                                      cudnnConvolutionDescriptor_t windows,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace,
                                      size_t workspaceBytes, const void* beta,
                                      cudnnTensorDescriptor_t y, void* yData) {
  const Call call;
  return run(library, describe(kY, library, x, w, y, windows), algorithm, {xData, wData, yData},
             alpha, beta, workspace, workspaceBytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(
    cudnnHandle_t library, cudnnFilterDescriptor_t w, cudnnTensorDescriptor_t y,
    cudnnConvolutionDescriptor_t windows, cudnnTensorDescriptor_t x, int requested, int* returned,
    cudnnConvolutionBwdDataAlgoPerf_t* ratings) {
  const Call call;
  return rate(describe(kX, library, x, w, y, windows), requested, returned, ratings);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t library, cudnnFilterDescriptor_t w, cudnnTensorDescriptor_t y,
    cudnnConvolutionDescriptor_t windows, cudnnTensorDescriptor_t x,
    cudnnConvolutionBwdDataAlgo_t algorithm, size_t* bytes) {
  const Call call;
  return measure(describe(kX, library, x, w, y, windows), algorithm, bytes);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t library, const void* alpha,
                                           cudnnFilterDescriptor_t w, const void* wData,
                                           cudnnTensorDescriptor_t y, const void* yData,
                                           cudnnConvolutionDescriptor_t windows,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace,
                                           size_t workspaceBytes, const void* beta,
                                           cudnnTensorDescriptor_t x, void* xData) {
  const Call call;
  return run(library, describe(kX, library, x, w, y, windows), algorithm, {xData, wData, yData},
             alpha, beta, workspace, workspaceBytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    cudnnHandle_t library, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t y,
    cudnnConvolutionDescriptor_t windows, cudnnFilterDescriptor_t w, int requested, int* returned,
    cudnnConvolutionBwdFilterAlgoPerf_t* ratings) {
  const Call call;
  return rate(describe(kW, library, x, w, y, windows), requested, returned, ratings);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t library, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t y,
    cudnnConvolutionDescriptor_t windows, cudnnFilterDescriptor_t w,
    cudnnConvolutionBwdFilterAlgo_t algorithm, size_t* bytes) {
  const Call call;
  return measure(describe(kW, library, x, w, y, windows), algorithm, bytes);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(
    cudnnHandle_t library, const void* alpha, cudnnTensorDescriptor_t x, const void* xData,
    cudnnTensorDescriptor_t y, const void* yData, cudnnConvolutionDescriptor_t windows,
    cudnnConvolutionBwdFilterAlgo_t algorithm, void* workspace, size_t workspaceBytes,
    const void* beta, cudnnFilterDescriptor_t w, void* wData) {
  const Call call;
  return run(library, describe(kW, library, x, w, y, windows), algorithm, {xData, wData, yData},
             alpha, beta, workspace, workspaceBytes);
}
