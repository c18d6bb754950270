// Runs each test's calls in a process of its own, since a breach of a rule ends the process.
#pragma once

#include <cuda.h>
#include <gmock/gmock.h>

#include <bit>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace meshwright::emulator {

// Environment variables.
using Variables = std::map<std::string, std::string>;

// The process ends with status 0, and no expectation in `body` fails.
testing::AssertionResult passes(const std::function<void()>& body, const Variables& variables = {});
// The emulator ends the process, with a message that holds all of `mentions`.
testing::AssertionResult isCaught(const std::vector<std::string>& mentions,
                                  const std::function<void()>& body,
                                  const Variables& variables = {});

// A device whose context is current, with two streams. It releases all that it has made.
class TestGpu {
 public:
  explicit TestGpu(int device = 0);
  ~TestGpu();

  CUdeviceptr allocate(size_t bytes);
  float* pin(size_t count);
  CUstream newStream();
  // An event that holds the work so far of `after`.
  CUevent record(CUstream after);
  CUfunction load(const char* ptx, const char* name);
  // Of `stream`. The caller destroys the graph.
  CUgraphExec capture(const std::function<void()>& enqueue);

  // These use `stream`, and wait for it.
  template <typename T = float>
  CUdeviceptr upload(const std::vector<T>& values) {
    const CUdeviceptr address = allocate(values.size() * sizeof(T));
    cuMemcpyHtoDAsync(address, values.data(), values.size() * sizeof(T), stream);
    cuStreamSynchronize(stream);
    return address;
  }
  template <typename T = float>
  std::vector<T> download(CUdeviceptr address, size_t count) const {
    std::vector<T> values(count);
    cuMemcpyDtoHAsync(values.data(), address, count * sizeof(T), stream);
    cuStreamSynchronize(stream);
    return values;
  }

  CUstream stream = nullptr;
  CUstream side = nullptr;

 private:
  int device_;
  std::vector<std::function<void()>> releases_;
};

inline void* pointerTo(CUdeviceptr address) { return std::bit_cast<void*>(address); }

}  // namespace meshwright::emulator
