// Connects a reader to libFuzzer, whose runtime fixes these names.
#include <cstdint>

#include "tests/fuzz/reader.h"

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  meshwright::fuzz::readInput(std::as_bytes(std::span(data, size)));
  return 0;
}

// LLVM's and protobuf's libraries are not instrumented, so they never lift the marks that their
// inline functions leave on memory.
extern "C" const char* __asan_default_options() {
  return "allow_user_poisoning=0:detect_container_overflow=0";
}

extern "C" const char* __ubsan_default_options() { return "print_stacktrace=1"; }
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
