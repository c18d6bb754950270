#include <cublasLt.h>

#include "tests/emulator/test/support.h"

namespace meshwright::emulator {
namespace {

using testing::ElementsAre;
using testing::FloatNear;

// A product of 2 x 2 matrices in column order. B is the identity until a test changes it.
struct Product : TestGpu {
  explicit Product(cublasComputeType_t computeType = CUBLAS_COMPUTE_32F) {
    cublasLtCreate(&library);
    cublasLtMatmulDescCreate(&operation, computeType, CUDA_R_32F);
    cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, 2, 2, 2);
    cublasLtMatmulPreferenceCreate(&preference);
  }
  ~Product() { cublasLtDestroy(library); }

  template <typename T>
  void set(cublasLtMatmulDescAttributes_t attribute, T value) {
    cublasLtMatmulDescSetAttribute(operation, attribute, &value, sizeof(value));
  }
  template <typename T>
  void set(cublasLtMatrixLayoutAttribute_t attribute, T value) {
    cublasLtMatrixLayoutSetAttribute(layout, attribute, &value, sizeof(value));
  }
  template <typename T>
  void set(cublasLtMatmulPreferenceAttributes_t attribute, T value) {
    cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof(value));
  }
  bool choose() {
    int count = 0;
    return cublasLtMatmulAlgoGetHeuristic(library, operation, layout, layout, layout, layout,
                                          preference, 1, &choice,
                                          &count) == CUBLAS_STATUS_SUCCESS &&
           count == 1;
  }
  std::vector<float> run(CUdeviceptr a, size_t count = 4) {
    EXPECT_TRUE(choose());
    const float one = 1;
    const float zero = 0;
    const CUdeviceptr d = allocate(count * sizeof(float));
    cublasLtMatmul(library, operation, &one, pointerTo(a), layout, pointerTo(b), layout, &zero,
                   pointerTo(d), layout, pointerTo(d), layout, &choice.algo, nullptr, 0, stream);
    return download(d, count);
  }

  cublasLtHandle_t library = nullptr;
  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatrixLayout_t layout = nullptr;
  cublasLtMatmulPreference_t preference = nullptr;
  cublasLtMatmulHeuristicResult_t choice = {};
  CUdeviceptr b = upload({1, 0, 0, 1});
};

TEST(EmulatedCublas, MultipliesBatchesInColumnOrder) {
  EXPECT_TRUE(passes([] {
    Product product;
    product.set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 2);
    product.set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t{4});
    product.b = product.upload({5, 6, 7, 8, 0, 1, 1, 0});
    const CUdeviceptr a = product.upload({1, 2, 3, 4, 1, 2, 3, 4});
    EXPECT_THAT(product.run(a, 8), ElementsAre(23, 34, 31, 46, 3, 4, 1, 2));
    product.set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    EXPECT_THAT(product.run(a, 8), ElementsAre(17, 39, 23, 53, 2, 4, 1, 3));
  }));
}

TEST(EmulatedCublas, AddsTheBiasAlongRowsAndThenActivates) {
  EXPECT_TRUE(passes([] {
    Product product;
    const CUdeviceptr a = product.upload({0, 0, 1, 2});
    product.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.upload({1, -1}));
    product.set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_RELU_BIAS);
    EXPECT_THAT(product.run(a), ElementsAre(1, 0, 2, 1));
    // PyTorch's values for gelu(approximate="tanh"). The exact GELU of 1 is 0.841345.
    product.set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_GELU_BIAS);
    EXPECT_THAT(product.run(a),
                testing::Pointwise(FloatNear(1e-6), {0.841192F, -0.158808F, 1.954598F, 0.841192F}));
  }));
}

TEST(EmulatedCublas, RoundsToTf32OnlyOnRequest) {
  const auto expect = [](cublasComputeType_t computeType, float expected) {
    return [=] {
      Product product(computeType);
      EXPECT_EQ(product.run(product.upload({4099, 0, 0, 0}))[0], expected);
    };
  };
  EXPECT_TRUE(passes(expect(CUBLAS_COMPUTE_32F, 4099)));
  EXPECT_TRUE(passes(expect(CUBLAS_COMPUTE_32F_FAST_TF32, 4100)));
  EXPECT_TRUE(passes(expect(CUBLAS_COMPUTE_32F_FAST_TF32, 4099), {{"NVIDIA_TF32_OVERRIDE", "0"}}));
}

TEST(EmulatedCublas, HoldsTheCallerToItsPreference) {
  const auto runUnaligned = [](uint32_t alignment) {
    return [=] {
      Product product;
      product.set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment);
      EXPECT_THAT(product.run(product.upload({0, 1, 2, 3, 4}) + 4), ElementsAre(1, 2, 3, 4));
    };
  };
  EXPECT_TRUE(passes(runUnaligned(4)));
  EXPECT_TRUE(isCaught({"A is aligned to 4 bytes", "needs 16"}, runUnaligned(16)));
  EXPECT_TRUE(isCaught({"bias is aligned to 4 bytes"}, [] {
    Product product;
    product.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.b + 4);
    product.set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    product.run(product.b);
  }));
  EXPECT_TRUE(isCaught({"workspace has 0 bytes"}, [] {
    Product product;
    product.set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{1024});
    product.run(product.b);
  }));
  EXPECT_TRUE(isCaught({"takes 8 bytes, not 4"},
                       [] { Product().set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1024); }));
}

TEST(EmulatedCublas, Declines) {
  EXPECT_TRUE(passes([] {
    Product product;
    product.set(CUBLASLT_MATRIX_LAYOUT_ORDER, CUBLASLT_ORDER_ROW);
    EXPECT_TRUE(product.choose());
    product.set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_RELU_BIAS);
    EXPECT_FALSE(product.choose());
  }));
  EXPECT_TRUE(passes([] { EXPECT_FALSE(Product().choose()); },
                     {{"MESHWRIGHT_EMULATOR_FAULT", "decline-matmul"}}));
}

}  // namespace
}  // namespace meshwright::emulator
