#include "tests/emulator/test/support.h"

namespace meshwright::emulator {
namespace {

using testing::Each;
using testing::ElementsAre;

// Thread i of a block adds `amount` to element i.
constexpr char kAddPtx[] = R"(
.version 8.1
.target sm_80
.address_size 64
.visible .entry add(.param .u64 data, .param .f32 amount) {
  .reg .b32 %r<4>;
  .reg .b64 %rd<4>;
  ld.param.b64 %rd1, [data];
  ld.param.b32 %r1, [amount];
  mov.u32 %r2, %tid.x;
  mul.wide.u32 %rd2, %r2, 4;
  add.s64 %rd3, %rd1, %rd2;
  ld.global.b32 %r3, [%rd3];
  add.rn.f32 %r3, %r3, %r1;
  st.global.b32 [%rd3], %r3;
  ret;
})";

struct Adder : TestGpu {
  void add(CUstream queue, float amount, unsigned first = 0, unsigned count = 4) const {
    CUdeviceptr start = data + first * sizeof(float);
    void* parameters[] = {&start, &amount};
    cuLaunchKernel(function, 1, 1, 1, count, 1, 1, 0, queue, parameters, nullptr);
  }
  // One addition on each stream, in order.
  void addOnBothStreams() {
    add(stream, 1);
    cuStreamWaitEvent(side, record(stream), 0);
    add(side, 2);
    cuStreamWaitEvent(stream, record(side), 0);
  }

  CUfunction function = load(kAddPtx, "add");
  CUdeviceptr data = upload({0, 0, 0, 0});
};

TEST(EmulatedStreams, RunWorkInTheOrderOfEvents) {
  const auto body = [] {
    Adder gpu;
    gpu.addOnBothStreams();
    return gpu.download(gpu.data, 4);
  };
  EXPECT_TRUE(passes([&] { EXPECT_THAT(body(), Each(3)); }));
  EXPECT_TRUE(isCaught({"race"}, body, {{"MESHWRIGHT_EMULATOR_FAULT", "drop-event-wait"}}));
  EXPECT_TRUE(isCaught({"race", "kernel add on stream 1 writes", "a copy to the host"}, body,
                       {{"MESHWRIGHT_EMULATOR_FAULT", "drop-event-wait:2"}}));
}

TEST(EmulatedStreams, CatchAMissingWaitInEveryOrder) {
  for (const char* seed : {"1", "2", "3", "4", "5", "6"}) {
    const auto body = [] {
      const Adder gpu;
      gpu.add(gpu.stream, 1, 0, 3);
      gpu.add(gpu.side, 1, 2, 2);
    };
    EXPECT_TRUE(isCaught({"race", "bytes 8 to 12"}, body, {{"MESHWRIGHT_EMULATOR_SEED", seed}}));
  }
}

TEST(EmulatedStreams, AllowDisjointWorkAndOrderThroughTheHost) {
  EXPECT_TRUE(passes([] {
    const Adder gpu;
    gpu.add(gpu.stream, 1, 0, 2);
    gpu.add(gpu.side, 2, 2, 2);
    cuStreamSynchronize(gpu.side);
    gpu.add(gpu.stream, 10);
    EXPECT_THAT(gpu.download(gpu.data, 4), ElementsAre(11, 11, 12, 12));
  }));
}

TEST(EmulatedKernels, StayWithinMemoryAndLimits) {
  EXPECT_TRUE(isCaught({"thread 4", "out of bounds"}, [] {
    const Adder gpu;
    gpu.add(gpu.stream, 1, 0, 5);
  }));
  EXPECT_TRUE(isCaught({"cuLaunchKernel", "1025"}, [] {
    const Adder gpu;
    gpu.add(gpu.stream, 1, 0, 1025);
  }));
}

TEST(EmulatedGraphs, ReplayWhatWasCapturedByValue) {
  EXPECT_TRUE(passes([] {
    Adder gpu;
    CUgraphExec graph = gpu.capture([&] { gpu.addOnBothStreams(); });
    EXPECT_THAT(gpu.download(gpu.data, 4), Each(0));
    cuGraphLaunch(graph, gpu.side);
    cuGraphLaunch(graph, gpu.stream);
    cuGraphExecDestroy(graph);
    EXPECT_THAT(gpu.download(gpu.data, 4), Each(6));
  }));
}

TEST(EmulatedGraphs, KeepOnlyTheCapturedOrder) {
  EXPECT_TRUE(isCaught({"race", "in a graph"}, [] {
    Adder gpu;
    const auto enqueue = [&] {
      cuStreamWaitEvent(gpu.side, gpu.record(gpu.stream), 0);
      gpu.add(gpu.stream, 1);
      gpu.add(gpu.side, 1);
      cuStreamWaitEvent(gpu.stream, gpu.record(gpu.side), 0);
    };
    cuGraphLaunch(gpu.capture(enqueue), gpu.stream);
  }));
}

TEST(EmulatedGraphs, EnforceTheRulesOfCapture) {
  const auto isRefused = [](const char* mention, void (*enqueue)(Adder&)) {
    return isCaught({mention}, [&] {
      Adder gpu;
      gpu.add(gpu.side, 1);
      gpu.capture([&] { enqueue(gpu); });
    });
  };
  EXPECT_TRUE(isRefused("forbidden", [](Adder& gpu) { gpu.allocate(4); }));
  EXPECT_TRUE(isRefused("being captured", [](Adder& gpu) { cuStreamQuery(gpu.stream); }));
  EXPECT_TRUE(isRefused("pageable", [](Adder& gpu) { gpu.download(gpu.data, 1); }));
  EXPECT_TRUE(
      isRefused("recorded in a capture", [](Adder& gpu) { cuEventQuery(gpu.record(gpu.stream)); }));
  EXPECT_TRUE(isRefused("outside the capture", [](Adder& gpu) {
    cuStreamWaitEvent(gpu.stream, gpu.record(gpu.side), 0);
  }));
}

TEST(EmulatedGraphs, AreNotMadeFromUnjoinedStreams) {
  EXPECT_TRUE(passes([] {
    Adder gpu;
    cuStreamBeginCapture(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    cuStreamWaitEvent(gpu.side, gpu.record(gpu.stream), 0);
    gpu.add(gpu.side, 1);
    CUgraph graph = nullptr;
    EXPECT_EQ(cuStreamEndCapture(gpu.stream, &graph), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    EXPECT_EQ(graph, nullptr);
    EXPECT_THAT(gpu.download(gpu.data, 4), Each(0));
  }));
}

}  // namespace
}  // namespace meshwright::emulator
