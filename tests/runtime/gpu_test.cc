// What a GPU must do beyond the conformance suites, and the main() of gpu_conformance.
#include <cmath>
#include <cstring>
#include <iostream>
#include <latch>
#include <thread>

#include "absl/strings/substitute.h"
#include "runtime/cuda/backend.h"
#include "runtime/support/status_macros.h"
#include "tests/runtime/support/backends.h"
#include "tests/runtime/support/helpers.h"

namespace meshwright {
namespace {

using program::Matmul;
using testing::ElementsAre;

absl::StatusOr<std::unique_ptr<Device>> open(std::string_view text, int ordinal = 0) {
  return cuda::createDevice(parsed<program::Program>(text), ordinal, {});
}

TEST(GpuErrors, RefusesAnOlderGpu) {
  EXPECT_TRUE(failsWith(open("target { processor: 'sm_990' }"), {"sm_990 or later", "GPU 0"}));
  EXPECT_TRUE(failsWith(open("target { processor: 'znver4' }"), {"unknown GPU 'znver4'"}));
}

TEST(GpuErrors, RefusesAMissingGpu) {
  EXPECT_TRUE(failsWith(open("target { processor: 'sm_80' }", 4096), {"no GPU 4096"}));
}

TEST(GpuErrors, ShowsWhyKernelsDoNotCompile) {
  EXPECT_TRUE(failsWith(open(R"(target { processor: 'sm_80' } kernel_image:
      '.version 8.1\n.target sm_80\n.address_size 64\n.visible .entry k() { frobnicate; }\n')"),
                        {"cannot compile", "log", "frobnicate"}));
}

TEST(GpuErrors, GivesBothFiguresWhenMemoryIsShort) {
  const auto device = open("target { processor: 'sm_80' }").value();
  EXPECT_TRUE(failsWith(device->allocateArena(uint64_t{16} << 40),
                        {"needs 16.0 TiB", "GPU 0", "is available"}));
}

TEST(GpuCopies, UploadsMoreThanItPinsAtOnce) {
  constexpr size_t kBytes = size_t{256} << 20;
  const auto device = open("target { processor: 'sm_80' }").value();
  DeviceAddress arena = device->allocateArena(kBytes + 8).value();
  // Each upload leaves its first byte, and the next one overwrites the rest.
  for (int index = 0; index < 7; ++index) {
    ASSERT_OK(device->upload(arena + index, kBytes, [&](std::span<std::byte> bytes) {
      std::memset(bytes.data(), index + 1, bytes.size());
    }));
  }
  EXPECT_THAT(getValues<uint8_t>(*device, arena, 8), ElementsAre(1, 2, 3, 4, 5, 6, 7, 7));
}

double activate(Matmul::Activation activation, double x) {
  if (activation == Matmul::IDENTITY) return x;
  if (activation == Matmul::RELU) return std::max(x, 0.0);
  return x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

class Gpu : public BackendTest {
 protected:
  // One whose only kernel is `multiplyAdd`.
  Backend create(int ranks, const BackendOptions& options = {}) {
    const auto program = parsed<program::Program>(
        absl::Substitute("world_size: $0 kernels { symbol: 'multiplyAdd' work_items: 1 }", ranks));
    return GetParam().create(GetParam().withKernels(program), options).value();
  }

  // Two products of 5 x 4 and 4 x 8. The same operation runs on aligned and on odd addresses.
  void checkEpilogue(bool hasBias, Matmul::Activation activation) {
    auto instruction = parsed<program::Instruction>(R"(matmul { type: F32 batch: 2 m: 5 n: 8 k: 4
        lhs { row_stride: 4 column_stride: 1 batch_strides: 20 }
        rhs { row_stride: 8 column_stride: 1 batch_strides: 0 }
        result { row_stride: 8 column_stride: 1 batch_strides: 40 } })");
    if (hasBias) instruction.mutable_matmul()->mutable_bias();
    instruction.mutable_matmul()->set_activation(activation);
    const Backend backend = create(1);
    Device& device = *backend.devices[0];
    const auto operation = device.prepare(instruction).value();
    DeviceAddress arena = device.allocateArena(4096).value();
    std::vector<float> values = counting(768);
    for (float& value : values) value = std::sin(value * value);
    putValues(device, arena, values);

    for (size_t shift : {0, 1}) {
      DeviceAddress base = arena + shift * sizeof(float);
      ASSERT_OK(operation->enqueue(
          std::array<void*, 4>{base, base + 1024, base + 3072, base + 2048}.data()));
      const std::vector<float> result = getValues<float>(device, base + 3072, 80);
      const float* lhs = &values[shift];
      const float* rhs = lhs + 256;
      const float* bias = lhs + 512;
      for (int index = 0; index < 80; ++index) {
        double sum = hasBias ? bias[index % 8] : 0;
        for (int i = 0; i < 4; ++i) sum += lhs[index / 8 * 4 + i] * rhs[i * 8 + index % 8];
        EXPECT_NEAR(result[index], activate(activation, sum), 1e-4)
            << "bias " << hasBias << ", activation " << activation << ", shift " << shift;
      }
    }
  }

  template <typename T>
  T multiplyScalars(std::string_view fields, T lhs, T rhs, T bias) {
    const Backend backend = create(1);
    Device& device = *backend.devices[0];
    const auto instruction = parsed<program::Instruction>(
        absl::Substitute("matmul { $0 m: 1 n: 1 k: 1 lhs { $1 } rhs { $1 } result { $1 } }", fields,
                         "row_stride: 1 column_stride: 1"));
    const auto operation = device.prepare(instruction).value();
    DeviceAddress arena = device.allocateArena(4 * sizeof(T)).value();
    putValues<T>(device, arena, {lhs, rhs, -1, bias});
    const auto at = [&](int index) { return arena + index * sizeof(T); };
    EXPECT_OK(operation->enqueue(std::array<void*, 4>{at(0), at(1), at(2), at(3)}.data()));
    return getValues<T>(device, at(2), 1)[0];
  }
};

TEST_P(Gpu, AppliesEveryEpilogue) {
  for (bool hasBias : {false, true}) {
    for (Matmul::Activation activation : {Matmul::IDENTITY, Matmul::RELU, Matmul::GELU_TANH}) {
      checkEpilogue(hasBias, activation);
    }
  }
}

TEST_P(Gpu, MultipliesInFullPrecision) {
  EXPECT_EQ(multiplyScalars<float>("type: F32", 1 + 0x1p-20F, 2, 0), 2 + 0x1p-19F);
  EXPECT_EQ(multiplyScalars<double>("type: F64", 1 + 0x1p-50, 2, 0), 2 + 0x1p-49);
}

TEST_P(Gpu, MultipliesWhetherOrNotTheLibraryDeclines) {
  EXPECT_EQ(multiplyScalars<float>("type: F32 bias {} fallback_kernel: 0", 3, 5, 7), 22);
}

TEST_P(Gpu, CallsASequenceOnlyUntilItIsAGraph) {
  const Backend backend = create(1);
  Device& device = *backend.devices[0];
  const auto copy =
      device.prepare(parsed<program::Instruction>("copy { source { bytes: 4 } }")).value();
  DeviceAddress arena = device.allocateArena(8).value();
  int calls = 0;
  for (float step : counting(5)) {
    putValues<float>(device, arena, {step});
    ASSERT_OK(device.enqueueSequence(0, [&] {
      ++calls;
      return copy->enqueue(std::array<void*, 2>{arena, arena + 4}.data());
    }));
    EXPECT_THAT(getValues<float>(device, arena + 4, 1), ElementsAre(step));
  }
  EXPECT_EQ(calls, GetParam().name == "Graphs" ? 2 : 5);
}

TEST_P(Gpu, TimeoutNamesTheTransferOfAReplayedStep) {
  if (GetParam().mostRanks < 2) GTEST_SKIP() << "it needs 2 devices";
  const Backend backend = create(2, {.timeout = std::chrono::seconds(2)});
  std::latch finished(2);
  const auto runRank = [&](int rank) {
    Device& device = *backend.devices[rank];
    const auto communicator = backend.transport->connect(rank, device).value();
    DeviceAddress arena = device.allocateArena(4).value();
    Collective sum{program::Start::ALL_REDUCE, {0, 1}, program::F32, {}, {1}, {}, arena, arena};
    std::vector<std::unique_ptr<Transfer>> transfers;
    for (const char* description : {"the first sum", "the second sum"}) {
      sum.description = description;
      transfers.push_back(communicator->prepare(sum).value());
    }
    const auto step = [&]() -> absl::Status {
      MW_RETURN_IF_ERROR(device.enqueueSequence(0, [&] {
        for (const auto& transfer : transfers) {
          MW_RETURN_IF_ERROR(transfer->start());
          MW_RETURN_IF_ERROR(transfer->wait());
        }
        return absl::OkStatus();
      }));
      MW_ASSIGN_OR_RETURN(const Device::Fence fence, device.enqueueFence());
      return device.await(fence, [&] { return communicator->poll(); });
    };
    for (int round = 0; round < 3; ++round) EXPECT_OK(step());
    if (rank == 0) {
      EXPECT_TRUE(
          failsWith(step(), {"rank 1 has stalled", "rank 0 waited 2 s for it in the first sum"}));
    }
    finished.arrive_and_wait();
  };
  const std::jthread peer(runRank, 1);
  runRank(0);
}

INSTANTIATE_FOR_ALL_BACKENDS(Gpu);

}  // namespace
}  // namespace meshwright

int main(int argc, char** argv) {
  if (const absl::StatusOr<int> gpus = meshwright::cuda::deviceCount(); !gpus.ok()) {
    std::cerr << "gpu_conformance: " << gpus.status().message() << '\n';
    return 1;
  }
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
