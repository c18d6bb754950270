#include "tests/emulator/test/support.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace meshwright::emulator {
namespace {

constexpr int kViolationStatus = 70;

struct Outcome {
  int status = 0;  // -1 for a signal.
  std::string errors;
};

Outcome runApart(const std::function<void()>& body, const Variables& variables) {
  int ends[2];
  if (pipe(ends) != 0) return {-1, "cannot make a pipe"};
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    dup2(ends[1], STDERR_FILENO);
    for (const char* name : {"CUDA_VISIBLE_DEVICES", "MESHWRIGHT_EMULATOR_FAULT",
                             "MESHWRIGHT_EMULATOR_GPUS", "NCCL_HOSTID", "NVIDIA_TF32_OVERRIDE"}) {
      unsetenv(name);
    }
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
    const auto& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
    const int earlierFailures = result.total_part_count();
    body();
    std::exit(result.total_part_count() > earlierFailures);
  }
  close(ends[1]);
  Outcome outcome;
  char buffer[1024];
  for (ssize_t count = 0; (count = read(ends[0], buffer, sizeof(buffer))) > 0;) {
    outcome.errors.append(buffer, count);
  }
  close(ends[0]);
  int status = -1;
  waitpid(child, &status, 0);
  outcome.status = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  return outcome;
}

testing::AssertionResult verdict(bool good, const Outcome& outcome) {
  return testing::AssertionResult(good)
         << "the status is " << outcome.status << ", after: " << outcome.errors;
}

}  // namespace

testing::AssertionResult passes(const std::function<void()>& body, const Variables& variables) {
  const Outcome outcome = runApart(body, variables);
  return verdict(outcome.status == 0, outcome);
}

testing::AssertionResult isCaught(const std::vector<std::string>& mentions,
                                  const std::function<void()>& body, const Variables& variables) {
  const Outcome outcome = runApart(body, variables);
  bool good = outcome.status == kViolationStatus;
  for (const std::string& text : mentions) good &= outcome.errors.find(text) != std::string::npos;
  return verdict(good, outcome);
}

TestGpu::TestGpu(int device) : device_(device) {
  cuInit(0);
  CUcontext context = nullptr;
  cuDevicePrimaryCtxRetain(&context, device);
  cuCtxSetCurrent(context);
  releases_.emplace_back([=] { cuDevicePrimaryCtxRelease(device); });
  stream = newStream();
  side = newStream();
}

TestGpu::~TestGpu() {
  CUcontext context = nullptr;
  cuDevicePrimaryCtxRetain(&context, device_);
  cuCtxSetCurrent(context);
  cuDevicePrimaryCtxRelease(device_);
  cuStreamSynchronize(stream);
  cuStreamSynchronize(side);
  for (; !releases_.empty(); releases_.pop_back()) releases_.back()();
}

CUdeviceptr TestGpu::allocate(size_t bytes) {
  CUdeviceptr address = 0;
  cuMemAlloc(&address, bytes);
  releases_.emplace_back([=] { cuMemFree(address); });
  return address;
}

float* TestGpu::pin(size_t count) {
  void* memory = nullptr;
  cuMemHostAlloc(&memory, count * sizeof(float), 0);
  releases_.emplace_back([=] { cuMemFreeHost(memory); });
  return static_cast<float*>(memory);
}

CUstream TestGpu::newStream() {
  CUstream made = nullptr;
  cuStreamCreateWithPriority(&made, CU_STREAM_NON_BLOCKING, 0);
  releases_.emplace_back([=] { cuStreamDestroy(made); });
  return made;
}

CUevent TestGpu::record(CUstream after) {
  CUevent event = nullptr;
  cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
  releases_.emplace_back([=] { cuEventDestroy(event); });
  cuEventRecord(event, after);
  return event;
}

CUfunction TestGpu::load(const char* ptx, const char* name) {
  CUmodule module = nullptr;
  EXPECT_EQ(cuModuleLoadDataEx(&module, ptx, 0, nullptr, nullptr), CUDA_SUCCESS);
  releases_.emplace_back([=] { cuModuleUnload(module); });
  CUfunction function = nullptr;
  EXPECT_EQ(cuModuleGetFunction(&function, module, name), CUDA_SUCCESS);
  return function;
}

CUgraphExec TestGpu::capture(const std::function<void()>& enqueue) {
  cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  enqueue();
  CUgraph graph = nullptr;
  cuStreamEndCapture(stream, &graph);
  CUgraphExec executable = nullptr;
  cuGraphInstantiateWithFlags(&executable, graph, 0);
  cuGraphDestroy(graph);
  return executable;
}

}  // namespace meshwright::emulator
