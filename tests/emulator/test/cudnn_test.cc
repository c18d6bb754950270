#include <cudnn.h>

#include "tests/emulator/test/support.h"

namespace meshwright::emulator {
namespace {

using testing::ElementsAre;

// A row of 4 and a kernel of 2, with the stride 2 and the padding 1, which gives 3 windows.
struct Row : TestGpu {
  explicit Row(int windowCount = 3, cudnnMathType_t math = CUDNN_FMA_MATH) {
    cudnnCreate(&library);
    cudnnSetStream(library, stream);
    for (auto [tensor, size] : {std::pair{&x, 4}, {&y, windowCount}}) {
      cudnnCreateTensorDescriptor(tensor);
      cudnnSetTensorNdDescriptor(*tensor, CUDNN_DATA_FLOAT, 4, std::array{1, 1, 1, size}.data(),
                                 std::array{size, size, size, 1}.data());
    }
    cudnnCreateFilterDescriptor(&w);
    cudnnSetFilterNdDescriptor(w, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, 4,
                               std::array{1, 1, 1, 2}.data());
    cudnnCreateConvolutionDescriptor(&windows);
    cudnnSetConvolutionNdDescriptor(windows, 2, std::array{0, 1}.data(), std::array{1, 2}.data(),
                                    std::array{1, 1}.data(), CUDNN_CROSS_CORRELATION,
                                    CUDNN_DATA_FLOAT);
    cudnnSetConvolutionMathType(windows, math);
  }
  ~Row() { cudnnDestroy(library); }

  std::vector<float> forward(size_t workspaceBytes = kWorkspace) {
    cudnnConvolutionForward(library, &kOne, x, xData, w, wData, windows,
                            CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, workspace, workspaceBytes,
                            &kZero, y, pointerTo(result));
    return download(result, 3);
  }
  std::vector<float> backwardData(cudnnConvolutionBwdDataAlgo_t algorithm) {
    cudnnConvolutionBackwardData(library, &kOne, w, wData, y, yData, windows, algorithm, workspace,
                                 kWorkspace, &kZero, x, pointerTo(result));
    return download(result, 4);
  }
  std::vector<float> backwardFilter() {
    cudnnConvolutionBackwardFilter(library, &kOne, x, xData, y, yData, windows,
                                   CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, workspace, kWorkspace,
                                   &kZero, w, pointerTo(result));
    return download(result, 2);
  }

  static constexpr size_t kWorkspace = 64;
  static constexpr float kOne = 1;
  static constexpr float kZero = 0;
  cudnnHandle_t library = nullptr;
  cudnnTensorDescriptor_t x = nullptr;
  cudnnFilterDescriptor_t w = nullptr;
  cudnnTensorDescriptor_t y = nullptr;
  cudnnConvolutionDescriptor_t windows = nullptr;
  void* xData = pointerTo(upload({1, 2, 3, 4}));
  void* wData = pointerTo(upload({10, 1}));
  void* yData = pointerTo(upload({5, 6, 7}));
  void* workspace = pointerTo(allocate(kWorkspace));
  CUdeviceptr result = allocate(4 * sizeof(float));
};

TEST(EmulatedCudnn, ComputesAConvolutionAndItsGradients) {
  EXPECT_TRUE(passes([] {
    Row row;
    EXPECT_THAT(row.forward(), ElementsAre(1, 23, 40));
    EXPECT_THAT(row.backwardData(CUDNN_CONVOLUTION_BWD_DATA_ALGO_1), ElementsAre(5, 60, 6, 70));
    EXPECT_THAT(row.backwardFilter(), ElementsAre(40, 23));
  }));
}

TEST(EmulatedCudnn, RoundsToTf32UnlessThatIsForbidden) {
  EXPECT_TRUE(passes([] {
    for (const cudnnMathType_t math : {CUDNN_FMA_MATH, CUDNN_DEFAULT_MATH}) {
      Row row(3, math);
      row.xData = pointerTo(row.upload({4097, 0, 0, 0}));
      EXPECT_THAT(row.forward(), ElementsAre(math == CUDNN_FMA_MATH ? 4097 : 4096, 0, 0));
    }
  }));
}

TEST(EmulatedCudnn, CatchesWhatWouldGoWrongOnAGpu) {
  EXPECT_TRUE(isCaught({"y cannot have 2 elements"}, [] { Row(2).forward(); }));
  EXPECT_TRUE(
      isCaught({"float16"}, [] { Row(3, CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION).forward(); }));
  EXPECT_TRUE(isCaught({"workspace has 4 bytes"}, [] { Row().forward(4); }));
  EXPECT_TRUE(
      isCaught({"no fixed order"}, [] { Row().backwardData(CUDNN_CONVOLUTION_BWD_DATA_ALGO_0); }));
  EXPECT_TRUE(isCaught({"not aligned to 16 bytes"}, [] {
    Row row;
    row.wData = static_cast<float*>(row.xData) + 1;
    row.forward();
  }));
  EXPECT_TRUE(isCaught({"overlaps the result"}, [] {
    Row row;
    row.xData = pointerTo(row.result);
    row.forward();
  }));
}

}  // namespace
}  // namespace meshwright::emulator
