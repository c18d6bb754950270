// Runs a few lines of PTX on one buffer.
#pragma once

#include <gmock/gmock.h>

#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "tests/emulator/ptx/ptx.h"

namespace meshwright::ptx {

constexpr const char* kHeader = ".version 8.1\n.target sm_80\n.address_size 64\n";

class KernelTest : public testing::Test, public GlobalMemory {
 public:
  using Ranges = std::vector<std::pair<uint64_t, uint64_t>>;
  static constexpr uint64_t kAddress = (uint64_t{1} << 40) + 256;
  static constexpr uint64_t kBytes = 3 * 4096 + 4;

  // `body` starts with the buffer's address in %base, the thread's index in %t, and the address of
  // the thread's own word in %own. Returns the error of loading or running, or "".
  std::string run(const std::string& body, const std::string& definitions = "") {
    const auto module = Module::parse(kHeader + definitions + R"(
      .visible .entry k(.param .u64 .ptr .align 1 buffer) {
        .reg .pred %p<4>;  .reg .b16 %h<4>;  .reg .b32 %r<8>, %t;  .reg .b64 %d<8>, %base, %own;
        ld.param.b64 %base, [buffer];
        mov.u32 %t, %tid.x;
        mad.wide.u32 %own, %t, 4, %base;
      )" + body + "\nret;\n}");
    if (!module.ok()) return std::string(module.status().message());
    const void* parameter = &kAddress;
    const Entry& entry = *(*module)->findEntry("k");
    return std::string((*module)->launch(entry, {&parameter, 1}, options, *this).message());
  }

  template <typename T>
  T at(size_t index) const {
    T value;
    std::memcpy(&value, &buffer[index * sizeof(T)], sizeof(T));
    return value;
  }

  std::optional<Allocation> find(uint64_t address) override {
    if (address - kAddress >= kBytes) return std::nullopt;
    return Allocation{kAddress, kBytes, buffer.data()};
  }
  void wasRead(uint64_t address, uint64_t bytes) override {
    reads.emplace_back(address - kAddress, bytes);
  }
  void wasWritten(uint64_t address, uint64_t bytes) override {
    writes.emplace_back(address - kAddress, bytes);
  }

  LaunchOptions options;
  std::vector<std::byte> buffer = std::vector<std::byte>(kBytes);
  Ranges reads;
  Ranges writes;
};

}  // namespace meshwright::ptx
