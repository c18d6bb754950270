// The CPU's ways to multiply 16-bit floats, against its float32 one.
#include <dlfcn.h>

#include <numeric>

#include "runtime/cpu/convolution.h"
#include "runtime/program/conversion.h"
#include "runtime/program/data_type.h"
#include "runtime/program/instruction.h"
#include "runtime/support/half.h"
#include "tests/runtime/support/helpers.h"

// oneDNN offers even its portable reference code only where the processor has the type. A test that
// wants that code stands in for the function with which oneDNN asks.
#define MW_SUPPORT_QUERY "_ZN4dnnl4impl3cpu8platform21has_data_type_supportE16dnnl_data_type_t"

namespace meshwright::cpu {
namespace {
bool claimsEveryType = false;
}  // namespace

bool hasDataType(int type) asm(MW_SUPPORT_QUERY);
bool hasDataType(int type) {
  static const auto real = reinterpret_cast<bool (*)(int)>(dlsym(RTLD_NEXT, MW_SUPPORT_QUERY));
  return claimsEveryType || real(type);
}

namespace {

using Prepared = absl::StatusOr<std::unique_ptr<DeviceOperation>>;

class HalfProducts : public testing::TestWithParam<std::tuple<program::DataType, GemmMethod>> {
 protected:
  void SetUp() override { claimsEveryType = method() == GemmMethod::kAnyPrimitive; }
  void TearDown() override { claimsEveryType = false; }

  // `prepare` makes the operation for operands of a type. Tensor `written` is its result.
  static void expectSameAsFloat32(
      const std::array<int64_t, 3>& sizes, size_t written,
      absl::FunctionRef<Prepared(program::DataType, ThreadPool&, Scratch&)> prepare) {
    const auto pool = ThreadPool::create(2, /*spin=*/false).value();
    const auto resultFor = [&](program::DataType type) {
      Scratch scratch;
      const auto operation = prepare(type, *pool, scratch).value();
      std::vector<std::byte> space(scratch.bytes + 256);
      scratch.data = space.data() + (-reinterpret_cast<uintptr_t>(space.data()) % 256);
      std::array<std::vector<float>, 3> tensors;
      std::array<void*, 3> operands{};
      for (size_t index = 0; index < tensors.size(); ++index) {
        // Small whole numbers, whose sums are exact in float32 but not in 16 bits.
        std::vector<float> values(sizes[index]);
        for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i * i % 61) - 20;
        tensors[index].resize(values.size());
        operands[index] = tensors[index].data();
        convertElements(sizes[index], program::F32, std::as_bytes(std::span(values)).data(), type,
                        static_cast<std::byte*>(operands[index]));
      }
      EXPECT_OK(operation->enqueue(operands.data()));
      return tensors[written];
    };
    EXPECT_TRUE(resultFor(std::get<0>(GetParam())) == resultFor(program::F32));
  }

  static GemmMethod method() { return std::get<1>(GetParam()); }
};

TEST_P(HalfProducts, Matmul) {
  auto matmul = parsed<program::Matmul>(R"(
    result_type: F32 batch: 2 m: 33 n: 20 k: 70
    lhs { row_stride: 1 column_stride: 35 batch_strides: 2450 }
    rhs { row_stride: 21 column_stride: 1 batch_strides: 0 }
    result { row_stride: 20 column_stride: 1 batch_strides: 660 })");
  expectSameAsFloat32({4900, 1470, 1320}, 2, [&](auto type, ThreadPool& pool, Scratch& scratch) {
    matmul.set_type(type);
    return prepareMatmul(matmul, pool, scratch, method());
  });
}

TEST_P(HalfProducts, ConvolutionAndItsGradients) {
  using program::Convolution;
  auto convolution = parsed<Convolution>(R"(
    result_type: F32 batch: 3 groups: 2 inputs: 3 outputs: 5
    dims { x_size: 6 w_size: 3 y_size: 6 stride: 1 dilation: 1 padding_before: 1 padding_after: 1 }
    dims { x_size: 9 w_size: 2 y_size: 3 stride: 3 dilation: 1 })");
  std::array<int64_t, 3> sizes{};
  std::ranges::transform(shapesOf(convolution), sizes.begin(), [](const auto& shape) {
    return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  });
  for (const auto kind :
       {Convolution::FORWARD, Convolution::INPUT_GRADIENT, Convolution::WEIGHT_GRADIENT}) {
    convolution.set_kind(kind);
    expectSameAsFloat32(sizes, writtenBy(convolution),
                        [&](auto type, ThreadPool& pool, Scratch& scratch) {
                          convolution.set_type(type);
                          return prepareConvolution(convolution, pool, scratch, method());
                        });
  }
}

TEST(WidenedConvolution, GoesThroughALargeBatchInSlices) {
  using program::Convolution;
  auto convolution = parsed<Convolution>(R"(
    type: BF16 result_type: F32 batch: 8 groups: 1 inputs: 1 outputs: 1
    dims { x_size: 262144 w_size: 1 y_size: 262144 stride: 1 dilation: 1 })");
  constexpr size_t kSample = 262144;
  // Sample n holds n + 1 at its first position, and the weight is 2.
  std::vector<BFloat16> samples(8 * kSample, BFloat16(0.0F));
  for (size_t n = 0; n < 8; ++n) samples[n * kSample] = BFloat16(static_cast<float>(n + 1));
  BFloat16 weight(2.0F);
  std::vector<float> result(samples.size());
  const auto pool = ThreadPool::create(1, /*spin=*/false).value();
  for (const auto kind : {Convolution::FORWARD, Convolution::WEIGHT_GRADIENT}) {
    convolution.set_kind(kind);
    Scratch scratch;
    const auto operation =
        prepareConvolution(convolution, *pool, scratch, GemmMethod::kTiles).value();
    std::vector<std::byte> space(scratch.bytes + 256);
    scratch.data = space.data() + (-reinterpret_cast<uintptr_t>(space.data()) % 256);
    std::array<void*, 3> operands{samples.data(), &weight, samples.data()};
    operands[writtenBy(convolution)] = result.data();
    EXPECT_OK(operation->enqueue(operands.data()));
    EXPECT_EQ(result[0], kind == Convolution::FORWARD ? 2 : 204);  // The sum of 8 squares.
    EXPECT_EQ(result[7 * kSample], 16);
  }
}

INSTANTIATE_TEST_SUITE_P(Methods, HalfProducts,
                         testing::Combine(testing::Values(program::BF16, program::F16),
                                          testing::Values(GemmMethod::kTiles,
                                                          GemmMethod::kPrimitive,
                                                          GemmMethod::kAnyPrimitive)));

}  // namespace
}  // namespace meshwright::cpu
