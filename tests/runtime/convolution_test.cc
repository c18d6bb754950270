// Each of our methods of convolution, with each instruction set, against the definition. The
// numbers are whole, so every sum is exact.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "runtime/cpu/convolutions/methods.h"
#include "runtime/cpu/instruction_set.h"
#include "runtime/program/instruction.h"
#include "tests/runtime/support/seeded.h"

namespace meshwright::cpu {

namespace wide {
extern const TileKernels kKernels;
}

namespace {

using program::Convolution;
using Tensors = std::array<std::vector<float>, 3>;
using Prepare = std::unique_ptr<DeviceOperation> (*)(const ConvolutionShape&, const Workplace&);

struct Dim {
  int64_t x;
  int64_t w;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;
};

// `counts` are the batch, the groups, the inputs and the outputs.
Convolution convolutionOf(std::array<int64_t, 4> counts, const std::vector<Dim>& dims) {
  Convolution convolution;
  convolution.set_type(program::F32);
  convolution.set_batch(counts[0]);
  convolution.set_groups(counts[1]);
  convolution.set_inputs(counts[2]);
  convolution.set_outputs(counts[3]);
  for (const auto [x, w, stride, dilation, before, after] : dims) {
    Convolution::Dim& dim = *convolution.add_dims();
    dim.set_x_size(x);
    dim.set_w_size(w);
    dim.set_y_size(((before + x + after - (dilation * (w - 1)) - 1) / stride) + 1);
    dim.set_stride(stride);
    dim.set_dilation(dilation);
    dim.set_padding_before(before);
    dim.set_padding_after(after);
  }
  return convolution;
}

// Each of the three from the other two. `at` is where they meet in the dimensions before `dim`.
void addProducts(const Convolution& convolution, int dim, std::array<int64_t, 3> at,
                 const std::array<const float*, 3>& given, const std::array<float*, 3>& sums) {
  const Convolution::Dim& sizes = convolution.dims(dim);
  const int64_t xSize = sizes.x_size();
  const int64_t wSize = sizes.w_size();
  const int64_t ySize = sizes.y_size();
  const int64_t stride = sizes.stride();
  const bool isLast = dim + 1 == convolution.dims_size();
  const float *x = given[0], *w = given[1], *y = given[2];
  float *dx = sums[0], *dw = sums[1], *dy = sums[2];
  for (int64_t tap = 0; tap < wSize; ++tap) {
    const int64_t first = (tap * sizes.dilation()) - sizes.padding_before();
    const int64_t i0 = at[0] * xSize, j = (at[1] * wSize) + tap, k0 = at[2] * ySize;
    for (int64_t window = 0, position = first; window < ySize; ++window, position += stride) {
      if (position < 0 || position >= xSize) continue;
      const int64_t i = i0 + position, k = k0 + window;
      if (!isLast) {
        addProducts(convolution, dim + 1, {i, j, k}, given, sums);
        continue;
      }
      dx[i] += w[j] * y[k];
      dw[j] += x[i] * y[k];
      dy[k] += x[i] * w[j];
    }
  }
}

Tensors byDefinition(const Convolution& convolution, const Tensors& given) {
  Tensors sums;
  for (size_t index = 0; index < sums.size(); ++index) sums[index].resize(given[index].size());
  const int64_t inputs = convolution.inputs();
  const int64_t outputs = convolution.outputs();
  for (int64_t y = 0; y < convolution.batch() * convolution.groups() * outputs; ++y) {
    for (int64_t input = 0; input < inputs; ++input) {
      const int64_t w = (y % (convolution.groups() * outputs) * inputs) + input;
      addProducts(convolution, 0, {(y / outputs * inputs) + input, w, y},
                  {given[0].data(), given[1].data(), given[2].data()},
                  {sums[0].data(), sums[1].data(), sums[2].data()});
    }
  }
  return sums;
}

// Whatever is read of the scratch space or of the result before it is written shows as NaN.
std::vector<float> run(Prepare prepare, const Convolution& convolution, Tensors tensors,
                       const TileKernels& kernels, ThreadPool& pool) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  constexpr size_t kGuard = 32;
  Scratch scratch;
  const auto operation = prepare(ConvolutionShape(convolution), {pool, scratch, kernels});
  std::vector<float> space((scratch.bytes / sizeof(float)) + 16 + kGuard, kNan);
  scratch.data = reinterpret_cast<std::byte*>(space.data());
  scratch.data += -reinterpret_cast<uintptr_t>(scratch.data) % 64;
  float* const scratchEnd = reinterpret_cast<float*>(scratch.data + scratch.bytes);
  std::vector<float>& result = tensors[writtenBy(convolution)];
  const size_t size = result.size();
  result.assign(size + kGuard, kNan);
  for (float* end : {scratchEnd, result.data() + size}) std::fill_n(end, kGuard, 1);
  const std::array<void*, 3> operands{tensors[0].data(), tensors[1].data(), tensors[2].data()};
  EXPECT_TRUE(operation->enqueue(operands.data()).ok());
  for (float* end : {scratchEnd, result.data() + size}) {
    EXPECT_EQ(std::count(end, end + kGuard, 1), kGuard) << "it wrote past its memory";
  }
  result.resize(size);
  return std::move(result);
}

void expectDefinition(Prepare prepare, Convolution convolution) {
  const std::array pools{ThreadPool::create(1, /*spin=*/false).value(),
                         ThreadPool::create(3, /*spin=*/false).value()};
  std::mt19937 random = seeded(1);
  Tensors given;
  for (size_t index = 0; const auto& shape : shapesOf(convolution)) {
    given[index].resize(std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
    for (float& value : given[index++]) value = static_cast<float>(random() % 7) - 3;
  }
  const Tensors expected = byDefinition(convolution, given);
  const std::array<const TileKernels*, 3> tables{&tileKernels(), &wide::kKernels,
                                                 &tileKernels(InstructionSet::kBaseline)};
  for (const auto kind :
       {Convolution::FORWARD, Convolution::INPUT_GRADIENT, Convolution::WEIGHT_GRADIENT}) {
    convolution.set_kind(kind);
    if (prepare == prepareWinograd && !fitsWinograd(ConvolutionShape(convolution))) continue;
    for (size_t table = 0; table < tables.size(); ++table) {
      ASSERT_TRUE(run(prepare, convolution, given, *tables[table], *pools[table % 2]) ==
                  expected[writtenBy(convolution)])
          << convolution.ShortDebugString() << " with table " << table;
    }
  }
}

Convolution drawn(std::mt19937& random, int dims, bool isDense) {
  const auto upTo = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  std::vector<Dim> sizes;
  while (std::ssize(sizes) < dims) {
    Dim dim{upTo(std::ssize(sizes) + 1 == dims ? 40 : 9), 3};
    if (!isDense) dim = {dim.x, upTo(5), upTo(5), upTo(2)};
    dim.before = upTo(4) - 1;
    dim.after = upTo(4) - 1;
    if (dim.before + dim.x + dim.after > dim.dilation * (dim.w - 1)) sizes.push_back(dim);
  }
  return convolutionOf({upTo(3), upTo(2), upTo(8), upTo(8)}, sizes);
}

TEST(Convolutions, DirectFollowsTheDefinition) {
  std::mt19937 random = seeded(1);
  for (int done = 0; done < 80;) {
    const Convolution convolution = drawn(random, 1 + (done % 4 == 0 ? 0 : 1), false);
    if (!fitsDirect(ConvolutionShape(convolution))) continue;
    expectDefinition(prepareDirect, convolution);
    ++done;
  }
  // In several bands.
  expectDefinition(prepareDirect,
                   convolutionOf({1, 1, 3, 2}, {{131, 5, 4, 1, 2, 2}, {190, 6, 4, 1, 5, 5}}));
}

TEST(Convolutions, WinogradFollowsTheDefinition) {
  std::mt19937 random = seeded(2);
  for (int done = 0; done < 25; ++done) expectDefinition(prepareWinograd, drawn(random, 2, true));
  const auto same = [](int64_t size) { return Dim{size, 3, 1, 1, 1, 1}; };
  // In blocks that end within a sample, and then in chunks of channels.
  expectDefinition(prepareWinograd, convolutionOf({3, 1, 1, 90}, {same(29), same(23)}));
  expectDefinition(prepareWinograd, convolutionOf({1, 1, 263, 137}, {same(1), same(3)}));
}

TEST(Convolutions, UnfoldingFollowsTheDefinition) {
  std::mt19937 random = seeded(3);
  for (int done = 0; done < 45; ++done) {
    expectDefinition(prepareUnfolding, drawn(random, 1 + (done % 3), false));
  }
  // Windows of one element, in joined samples and in place; then samples in several tiles.
  expectDefinition(prepareUnfolding, convolutionOf({25, 2, 5, 7}, {{7, 1}, {6, 1}}));
  expectDefinition(prepareUnfolding, convolutionOf({2, 2, 5, 7}, {{25, 1}, {23, 1}}));
  expectDefinition(prepareUnfolding, convolutionOf({2, 1, 19, 1}, {{55, 5, 2}, {29, 5}}));
}

}  // namespace
}  // namespace meshwright::cpu
