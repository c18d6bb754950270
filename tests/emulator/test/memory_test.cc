#include <thread>

#include "tests/emulator/test/support.h"

namespace meshwright::emulator {
namespace {

using testing::Each;
using testing::IsNan;

TEST(EmulatedMemory, StartsAsGarbage) {
  EXPECT_TRUE(passes([] {
    TestGpu gpu;
    const CUdeviceptr address = gpu.allocate(32);
    EXPECT_EQ(address % 512, 256);
    EXPECT_THAT(gpu.download(address, 8), Each(IsNan()));
    EXPECT_THAT(gpu.download<double>(address, 4), Each(IsNan()));
  }));
}

TEST(EmulatedMemory, IsBoundsChecked) {
  EXPECT_TRUE(isCaught({"out of bounds", "bytes 4 to 17 of 16"}, [] {
    TestGpu gpu;
    cuMemsetD8Async(gpu.allocate(16) + 4, 0, 13, gpu.stream);
  }));
  EXPECT_TRUE(isCaught({"out of bounds", "pinned"}, [] {
    TestGpu gpu;
    cuMemcpyDtoHAsync(gpu.pin(1), gpu.allocate(8), 8, gpu.stream);
  }));
}

TEST(EmulatedMemory, IsOutOfReachOfTheHostAndOfOtherDevices) {
  EXPECT_TRUE(isCaught({"host touched a device address"}, [] {
    TestGpu gpu;
    *static_cast<volatile char*>(pointerTo(gpu.allocate(4))) = 1;
  }));
  EXPECT_TRUE(isCaught({"on device 1 uses memory of device 0"}, [] {
    TestGpu first;
    const CUdeviceptr address = first.allocate(4);
    const TestGpu second(1);
    cuMemsetD8Async(address, 0, 4, second.stream);
  }));
}

TEST(EmulatedMemory, NeedsACurrentContext) {
  EXPECT_TRUE(isCaught({"cuMemAlloc", "no context is current"}, [] {
    TestGpu gpu;
    std::thread([&] { gpu.allocate(4); }).join();
  }));
}

TEST(EmulatedMemory, RunsOut) {
  EXPECT_TRUE(passes([] {
    const TestGpu gpu;
    CUdeviceptr address = 0;
    EXPECT_EQ(cuMemAlloc(&address, size_t{1} << 40), CUDA_ERROR_OUT_OF_MEMORY);
  }));
}

TEST(EmulatedMemory, NoticesLeaksAndEarlyFrees) {
  CUdeviceptr address = 0;
  EXPECT_TRUE(isCaught({"leaked", "24 bytes of device memory"}, [&] {
    const TestGpu gpu;
    cuMemAlloc(&address, 24);
  }));
  EXPECT_TRUE(isCaught({"exit", "leaked", "stream"}, [] { static_cast<void>(new TestGpu); }));
  EXPECT_TRUE(isCaught({"in use by a memset"}, [&] {
    const TestGpu gpu;
    cuMemAlloc(&address, 4);
    cuMemsetD8Async(address, 0, 4, gpu.stream);
    cuMemFree(address);
  }));
}

TEST(EmulatedMemory, CopiesPinnedMemoryWhenTheCopyRuns) {
  EXPECT_TRUE(passes([] {
    TestGpu gpu;
    const CUdeviceptr address = gpu.upload({3});
    float* pinned = gpu.pin(1);
    cuMemcpyDtoHAsync(pinned, address, 4, gpu.stream);
    CUevent copied = gpu.record(gpu.stream);
    while (cuEventQuery(copied) == CUDA_ERROR_NOT_READY) std::this_thread::yield();
    EXPECT_EQ(*pinned, 3);
  }));
  EXPECT_TRUE(isCaught({"race", "changed before the copy ran"}, [] {
    TestGpu gpu;
    const CUdeviceptr address = gpu.upload({3});
    float* pinned = gpu.pin(1);
    for (int value = 0; value < 1000; ++value) {
      *pinned = value;
      cuMemcpyHtoDAsync(address, pinned, 4, gpu.stream);
    }
  }));
}

TEST(EmulatedDriver, ShowsTheDevicesThatItIsToldTo) {
  const auto expectCount = [](int expected) {
    return [expected] {
      int count = 0;
      EXPECT_EQ(cuInit(0), expected > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE);
      if (expected > 0) cuDeviceGetCount(&count);
      EXPECT_EQ(count, expected);
    };
  };
  EXPECT_TRUE(passes(expectCount(8)));
  EXPECT_TRUE(passes(expectCount(3), {{"MESHWRIGHT_EMULATOR_GPUS", "3"}}));
  EXPECT_TRUE(passes(expectCount(2), {{"CUDA_VISIBLE_DEVICES", "5,0,-1,2"}}));
  EXPECT_TRUE(passes(expectCount(0), {{"CUDA_VISIBLE_DEVICES", ""}}));
  EXPECT_TRUE(isCaught({"'stall'", "stall-rank"}, expectCount(8),
                       {{"MESHWRIGHT_EMULATOR_FAULT", "stall"}}));
}

}  // namespace
}  // namespace meshwright::emulator
