// What every Device must do.
#include <numeric>

#include "absl/strings/substitute.h"
#include "runtime/program/conversion.h"
#include "runtime/program/data_type.h"
#include "runtime/program/instruction.h"
#include "tests/runtime/support/backends.h"
#include "tests/runtime/support/helpers.h"

namespace meshwright {
namespace {

using testing::ElementsAre;

struct Matrix {
  int64_t rowStride;
  int64_t columnStride;
  std::array<int64_t, 2> batchStrides{};

  int64_t at(int64_t outer, int64_t inner, int64_t row, int64_t column) const {
    return outer * batchStrides[0] + inner * batchStrides[1] + row * rowStride +
           column * columnStride;
  }

  void describe(program::Matmul::Matrix& matrix) const {
    matrix.set_row_stride(rowStride);
    matrix.set_column_stride(columnStride);
    for (int64_t stride : batchStrides) matrix.add_batch_strides(stride);
  }
};

// Small whole numbers, whose products add up exactly in any order.
std::vector<float> smallIntegers(int64_t count, uint32_t seed) {
  std::vector<float> values(count);
  for (float& value : values) {
    seed = seed * 1664525 + 1013904223;
    value = static_cast<float>(seed >> 29) - 3;
  }
  return values;
}

std::vector<std::byte> storedAs(program::DataType type, const std::vector<float>& values) {
  std::vector<std::byte> bytes(values.size() * byteWidth(type));
  convertElements(std::ssize(values), program::F32, std::as_bytes(std::span(values)).data(), type,
                  bytes.data());
  return bytes;
}

class DeviceConformance : public BackendTest {
 protected:
  Device& open(std::string_view kernels = "") {
    const auto program =
        parsed<program::Program>(absl::StrCat("world_size: 1 rank_classes { ranks: 0 } ", kernels));
    backend = GetParam().create(GetParam().withKernels(program), {}).value();
    return *backend.devices.front();
  }

  // Also checks that the gaps in the result are left alone.
  void checkMatmul(std::array<int64_t, 2> batch, int64_t m, int64_t n, int64_t k, Matrix lhs,
                   Matrix rhs, Matrix result, program::DataType type = program::F32) {
    program::Instruction instruction;
    program::Matmul& matmul = *instruction.mutable_matmul();
    parseInto(absl::Substitute("type: F32 batch: [$0, $1] m: $2 n: $3 k: $4", batch[0], batch[1], m,
                               n, k),
              matmul);
    matmul.set_type(type);
    matmul.set_result_type(program::F32);
    lhs.describe(*matmul.mutable_lhs());
    rhs.describe(*matmul.mutable_rhs());
    result.describe(*matmul.mutable_result());
    const auto a = smallIntegers(lhs.at(batch[0] - 1, batch[1] - 1, m - 1, k - 1) + 1, 1);
    const auto b = smallIntegers(rhs.at(batch[0] - 1, batch[1] - 1, k - 1, n - 1) + 1, 2);
    std::vector<float> c(result.at(batch[0] - 1, batch[1] - 1, m - 1, n - 1) + 9, 0.5F);

    Device& device = open();
    const auto operation = device.prepare(instruction).value();
    DeviceAddress first = device.allocateArena(4 * (a.size() + b.size() + c.size())).value();
    DeviceAddress second = first + 4 * a.size();
    DeviceAddress third = second + 4 * b.size();
    putValues(device, first, storedAs(type, a));
    putValues(device, second, storedAs(type, b));
    putValues(device, third, c);
    ASSERT_OK(operation->enqueue(std::array<void*, 3>{first, second, third}.data()));

    for (int64_t index = 0; index < batch[0] * batch[1] * m * n; ++index) {
      const int64_t column = index % n;
      const int64_t row = index / n % m;
      const int64_t inner = index / n / m % batch[1];
      const int64_t outer = index / n / m / batch[1];
      float sum = 0;
      for (int64_t i = 0; i < k; ++i) {
        sum += a[lhs.at(outer, inner, row, i)] * b[rhs.at(outer, inner, i, column)];
      }
      c[result.at(outer, inner, row, column)] = sum;
    }
    EXPECT_TRUE(getValues<float>(device, third, c.size()) == c) << matmul.ShortDebugString();
  }

  Backend backend;
};

TEST_P(DeviceConformance, ArenaIsAlignedAndZeroed) {
  for (size_t bytes : {0, 100, 3 << 20}) {
    Device& device = open();
    DeviceAddress arena = device.allocateArena(bytes).value();
    EXPECT_EQ(reinterpret_cast<uintptr_t>(arena) % 64, 0);
    EXPECT_TRUE(getValues<char>(device, arena, bytes) == std::vector<char>(bytes));
  }
}

TEST_P(DeviceConformance, WorkTakesEffectInOrder) {
  Device& device = open();
  const auto copy = device
                        .prepare(parsed<program::Instruction>(
                            "copy { source { bytes: 8 } destination { bytes: 8 } }"))
                        .value();
  DeviceAddress arena = device.allocateArena(16).value();
  putValues<float>(device, arena, {1, 2});
  ASSERT_OK(copy->enqueue(std::array<void*, 2>{arena, arena + 8}.data()));
  std::array<float, 2> early{};
  ASSERT_OK(device.download(arena, std::as_writable_bytes(std::span(early))));
  putValues<float>(device, arena, {3, 4});
  EXPECT_THAT(getValues<float>(device, arena, 4), ElementsAre(3, 4, 1, 2));
  EXPECT_THAT(early, ElementsAre(1, 2));
}

TEST_P(DeviceConformance, KeepsTheCopiesOfStepsInFlightApart) {
  Device& device = open();
  DeviceAddress arena = device.allocateArena(sizeof(float)).value();
  const std::vector<float> sent = counting(8);
  std::vector<float> received(sent.size(), -1);
  std::vector<Device::Fence> fences;
  for (size_t step = 0; step < sent.size(); ++step) {
    while (fences.size() < std::min(step + device.stepsInFlight(), sent.size())) {
      const size_t next = fences.size();
      putValues<float>(device, arena, {sent[next]});
      ASSERT_OK(device.download(arena, std::as_writable_bytes(std::span(&received[next], 1))));
      fences.push_back(device.enqueueFence().value());
    }
    ASSERT_OK(device.await(fences[step], [] { return absl::OkStatus(); }));
    EXPECT_EQ(received[step], sent[step]);
  }
}

TEST_P(DeviceConformance, KernelDoesEachItemOnce) {
  for (int64_t items : {0, 1, 2, 7, 100'003}) {
    for (int64_t cost : {int64_t{0}, int64_t{5000}, INT64_MAX}) {
      Device& device = open(absl::Substitute(
          "kernels { symbol: 'increment' work_items: $0 item_cost: $1 }", items, cost));
      const auto launch =
          device.prepare(parsed<program::Instruction>("launch { operands {} }")).value();
      void* arena = device.allocateArena(4 * (items + 1)).value();
      ASSERT_OK(launch->enqueue(&arena));
      std::vector<float> expected(items, 1);
      expected.push_back(0);
      EXPECT_TRUE(getValues<float>(device, static_cast<DeviceAddress>(arena), items + 1) ==
                  expected)
          << items << " items of cost " << cost;
    }
  }
}

TEST_P(DeviceConformance, SequenceRunsEachTimeItIsQueued) {
  Device& device = open("kernels { symbol: 'increment' work_items: 1 }");
  const auto launch =
      device.prepare(parsed<program::Instruction>("launch { operands {} }")).value();
  DeviceAddress arena = device.allocateArena(8).value();
  for (int sequence : {0, 1, 0, 0, 1}) {
    void* counter = arena + sequence * sizeof(float);
    ASSERT_OK(device.enqueueSequence(sequence, [&] { return launch->enqueue(&counter); }));
  }
  EXPECT_THAT(getValues<float>(device, arena, 2), ElementsAre(3, 2));
}

TEST_P(DeviceConformance, MultipliesInEveryTransposition) {
  const std::array<int64_t, 3> shapes[] = {{1, 1, 1},      {4, 8, 8},      {1, 33, 70},
                                           {33, 1, 70},    {33, 70, 1},    {67, 71, 59},
                                           {16, 1300, 14}, {16, 14, 1300}, {1300, 14, 16}};
  for (const auto& [m, n, k] : shapes) {
    for (int64_t gap : {0, 3}) {
      for (const Matrix& lhs : {Matrix{k + gap, 1}, Matrix{1, m + gap}}) {
        for (const Matrix& rhs : {Matrix{n + gap, 1}, Matrix{1, k + gap}}) {
          checkMatmul({1, 1}, m, n, k, lhs, rhs, {n + gap, 1});
        }
      }
    }
  }
}

TEST_P(DeviceConformance, SumsProductsOfHalvesInFloat32) {
  // Each is longer than a tile of the widened copies along one dimension.
  const std::array<int64_t, 3> shapes[] = {{5, 1031, 7}, {1031, 5, 7}, {9, 11, 9001}};
  for (const program::DataType type : {program::BF16, program::F16}) {
    for (const auto& [m, n, k] : shapes) {
      checkMatmul({1, 1}, m, n, k, {k + 3, 1}, {1, k}, {n + 3, 1}, type);
      checkMatmul({1, 1}, m, n, k, {1, m}, {n + 3, 1}, {n, 1}, type);
    }
    checkMatmul({2, 3}, 40, 40, 32, {96, 1, {3840, 32}}, {1, 96, {3840, 32}}, {40, 1, {4800, 1600}},
                type);
  }
}

TEST_P(DeviceConformance, MultipliesInterleavedHeads) {
  // [2, 40, 3, 32] seen as [2, 3, 40, 32].
  const Matrix heads{96, 1, {3840, 32}};
  const Matrix headsTransposed{1, 96, {3840, 32}};
  const Matrix scores{40, 1, {4800, 1600}};
  const Matrix scoresTransposed{1, 40, {4800, 1600}};
  checkMatmul({2, 3}, 40, 40, 32, heads, headsTransposed, scores);
  checkMatmul({2, 3}, 40, 32, 40, scores, heads, heads);
  checkMatmul({2, 3}, 40, 32, 40, scoresTransposed, heads, heads);
}

TEST_P(DeviceConformance, BroadcastsOverTheBatch) {
  checkMatmul({2, 3}, 5, 4, 3, {3, 1, {15, 0}}, {4, 1, {0, 12}}, {4, 1, {60, 20}});
  checkMatmul({1, 2}, 70, 70, 70, {70, 1, {0, 4900}}, {1, 70}, {70, 1, {0, 4900}});
}

TEST_P(DeviceConformance, MultipliesBatchesThatMergeOrLieInAnotherOrder) {
  checkMatmul({2, 3}, 5, 4, 3, {3, 1, {45, 15}}, {4, 1, {36, 12}}, {4, 1, {60, 20}});
  checkMatmul({2, 3}, 5, 4, 3, {3, 1, {15, 30}}, {4, 1, {0, 0}}, {4, 1, {20, 40}});
  checkMatmul({3, 2}, 5, 4, 3, {3, 1, {30, 15}}, {4, 1, {12, 36}}, {4, 1, {41, 20}});
}

// For x, w and y, the flat positions of each three elements that a convolution relates.
std::vector<std::array<int64_t, 3>> meetingsOf(const program::Convolution& convolution) {
  const int64_t groups = convolution.groups();
  const int64_t inputs = convolution.inputs();
  const int64_t outputs = convolution.outputs();
  std::vector<std::array<int64_t, 3>> meetings;
  for (int64_t y = 0; y < convolution.batch() * groups * outputs; ++y) {
    for (int64_t input = 0; input < inputs; ++input) {
      meetings.push_back(
          {y / outputs * inputs + input, y % (groups * outputs) * inputs + input, y});
    }
  }
  for (const auto& dim : convolution.dims()) {
    for (const auto& [x, w, y] : std::exchange(meetings, {})) {
      for (int64_t index = 0; index < dim.y_size() * dim.w_size(); ++index) {
        const int64_t window = index / dim.w_size();
        const int64_t tap = index % dim.w_size();
        const int64_t at = window * dim.stride() + tap * dim.dilation() - dim.padding_before();
        if (at < 0 || at >= dim.x_size()) continue;
        meetings.push_back(
            {x * dim.x_size() + at, w * dim.w_size() + tap, y * dim.y_size() + window});
      }
    }
  }
  return meetings;
}

TEST_P(DeviceConformance, ConvolvesAndFindsBothGradients) {
  using program::Convolution;
  const std::string same =
      "dims { x_size: 6 w_size: 3 y_size: 6 stride: 1 dilation: 1 padding_before: 1 padding_after: "
      "1 }";
  const std::string strided = "dims { x_size: 9 w_size: 2 y_size: 3 stride: 3 dilation: 1 }";
  const std::string dilated =
      "dims { x_size: 5 w_size: 2 y_size: 3 stride: 2 dilation: 2 padding_before: 1 padding_after: "
      "1 }";
  const std::string overhanging =
      "dims { x_size: 16 w_size: 7 y_size: 28 stride: 1 dilation: 2 padding_before: 12 "
      "padding_after: 12 }";
  const bool isGpu = open().nativeQueue() != nullptr;
  const std::vector<std::string> problems = {
      "batch: 2 groups: 1 inputs: 9 outputs: 17 " + same + same,
      "batch: 3 groups: 5 inputs: 1 outputs: 1 " + strided + same,
      "batch: 4 groups: 2 inputs: 1 outputs: 1 " + overhanging,
      "batch: 1 groups: 2 inputs: 3 outputs: 8 " + dilated,
      // The compiler gives cuDNN no gradient of a dilated volume.
      "batch: 2 groups: 1 inputs: 3 outputs: 2 " + strided + (isGpu ? same : dilated) + same};
  for (const std::string& problem : problems) {
    auto instruction = parsed<program::Instruction>("convolution { type: F32 " + problem + "}");
    const auto meetings = meetingsOf(instruction.convolution());
    for (const auto& [kind, written] : {std::pair{Convolution::INPUT_GRADIENT, 0},
                                        {Convolution::WEIGHT_GRADIENT, 1},
                                        {Convolution::FORWARD, 2}}) {
      instruction.mutable_convolution()->set_kind(kind);
      Device& device = open();
      // The tensors follow one another, with elements between that must be left alone. On a GPU
      // each starts on a 16-byte boundary.
      const int64_t unit = isGpu ? 4 : 1;
      std::array<int64_t, 3> sizes = {};
      std::array<int64_t, 4> starts = {};
      for (int i = 0; const auto& shape : shapesOf(instruction.convolution())) {
        sizes[i] = std::reduce(shape.begin(), shape.end(), 1, std::multiplies());
        starts[i + 1] = starts[i] + (sizes[i] / unit + 1) * unit;
        ++i;
      }
      std::vector<float> values = smallIntegers(starts[3], 1);
      const auto operation = device.prepare(instruction).value();
      DeviceAddress arena = device.allocateArena(4 * values.size()).value();
      putValues(device, arena, values);
      std::array<void*, 3> operands = {arena, arena + 4 * starts[1], arena + 4 * starts[2]};
      ASSERT_OK(operation->enqueue(operands.data()));

      std::fill_n(&values[starts[written]], sizes[written], 0);
      for (const auto& at : meetings) {
        const auto of = [&](int i) -> float& { return values[starts[i % 3] + at[i % 3]]; };
        of(written) += of(written + 1) * of(written + 2);
      }
      // Winograd's method is not exact even for small integers.
      EXPECT_THAT(getValues<float>(device, arena, values.size()),
                  testing::Pointwise(testing::FloatNear(1e-3), values))
          << instruction.ShortDebugString();
    }
  }
}

INSTANTIATE_FOR_ALL_BACKENDS(DeviceConformance);

}  // namespace
}  // namespace meshwright
