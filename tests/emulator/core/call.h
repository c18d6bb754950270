// Entering the emulator, and ending the process when a rule is broken.
#pragma once

#include <mutex>
#include <string>

#include "absl/strings/str_cat.h"

namespace meshwright::emulator {

inline constexpr int kViolationStatus = 70;

// Guards all the state of the three libraries.
std::mutex& bigLock();

// Holds the lock for one call into a library, and names that call in messages.
class Call {
 public:
  explicit Call(const char* name = __builtin_FUNCTION());
  ~Call();

 private:
  std::scoped_lock<std::mutex> lock_;
};

// Lets go of the lock during a long computation.
class Unlocked {
 public:
  Unlocked() { bigLock().unlock(); }
  ~Unlocked() { bigLock().lock(); }
};

void printMessage(const std::string& message);
[[noreturn]] void endProcess(const std::string& message);

template <typename... Parts>
[[noreturn]] void violation(const Parts&... parts) {
  endProcess(absl::StrCat(parts...));
}

template <typename... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) violation(parts...);
}

// The place for a result.
template <typename T>
T& output(T* pointer) {
  require(pointer != nullptr, "the pointer for the result is null");
  return *pointer;
}

// State that is never destroyed, since the scheduler's thread runs until the process ends.
template <typename T>
T& immortal() {
  static T& state = *new T;
  return state;
}

}  // namespace meshwright::emulator
