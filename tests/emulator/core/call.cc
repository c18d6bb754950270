#include "tests/emulator/core/call.h"

#include <cstdio>
#include <cstdlib>

namespace meshwright::emulator {
namespace {

thread_local const char* currentCall = nullptr;

}  // namespace

std::mutex& bigLock() { return immortal<std::mutex>(); }

Call::Call(const char* name) : lock_(bigLock()) { currentCall = name; }

Call::~Call() { currentCall = nullptr; }

void printMessage(const std::string& message) {
  const std::string place = currentCall ? absl::StrCat(currentCall, ": ") : "";
  std::fprintf(stderr, "emulated GPU: %s%s\n", place.c_str(), message.c_str());
}

void endProcess(const std::string& message) {
  std::fflush(stdout);
  printMessage(message);
  std::_Exit(kViolationStatus);
}

}  // namespace meshwright::emulator
