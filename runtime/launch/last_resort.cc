#include "runtime/launch/last_resort.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <system_error>
#include <thread>
#include <tuple>

#include "runtime/comm/stall_watch.h"
#include "runtime/comm/stalls.h"

namespace meshwright {
namespace {

std::string_view messageLabel;

// Whatever is stuck may hold the lock of a stream, or be needed by an exit handler.
[[noreturn]] void sayAndExit(const absl::Status& failure) {
  const std::string line = absl::StrCat(messageLabel, failure.message(), "\n");
  std::ignore = write(STDERR_FILENO, line.data(), line.size());
  _exit(1);
}

}  // namespace

void exitWhenStuck(std::string_view label) {
  messageLabel = label;
  setLastResort(sayAndExit);
}

void limitExit(int rank, Clock::duration limit) {
  limit = std::max(limit, kLeastSilence);
  try {
    std::thread([=] {
      std::this_thread::sleep_for(limit);
      sayAndExit(exitError(std::array{rank}, limit));
    }).detach();
  } catch (const std::system_error&) {
    return;  // The run itself has not failed for this.
  }
}

}  // namespace meshwright
