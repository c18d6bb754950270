// What a rank is doing, kept so that another thread can tell a stall from slow work, and name it.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "runtime/support/wait_point.h"

namespace meshwright {

// A rank at one moment.
struct Sighting {
  // "the all-reduce at model.mlir:7:3 (step 5)".
  std::string place() const {
    if (operation.empty()) return "its own code";
    return step > 0 ? absl::StrCat(operation, " (step ", step, ")") : operation;
  }

  std::string operation;  // Empty outside the runtime, as in a user's script.
  int64_t step = 0;
  std::vector<int> awaited;  // Ranks, of which at least one keeps this one waiting.
  // Whether it reads or writes a small piece of a file. That can stall though nobody waits for it.
  bool usesFile = false;
  // How long a wait for ranks that are all waiting too may last, if that is beyond the timeout.
  Clock::duration patience{};
  uint64_t progress = 0;    // Only its changes mean something.
  Clock::duration quiet{};  // Since the last of those.
};

class Activity {
 public:
  // While one lives, the rank is in its operation, or in that of a later one. To begin or end one
  // is progress.
  class Scope {
   public:
    Scope(Activity& activity, std::string_view operation)
        : activity_(activity), operation_(operation) {
      activity.add(*this);
    }
    // Another thread calls `refine` at any time, to fill in the rest. With no `operation` the scope
    // is a device that works beside the host: `refine` gets what the host is doing.
    template <typename Refine>
    Scope(Activity& activity, std::string_view operation, Refine& refine)
        : activity_(activity), operation_(operation), refine_(refine) {
      activity.add(*this);
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { activity_.remove(*this); }

   private:
    friend class Activity;

    Activity& activity_;
    const std::string_view operation_;
    const std::optional<absl::FunctionRef<void(Sighting&)>> refine_;
  };

  Activity() { scopes_.reserve(kUsualDepth); }

  // Notes progress within a scope. It is no locked instruction: a count that is lost does no harm.
  void advance() {
    progress_.store(progress_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }

  // Any thread may call it. It leaves `quiet` at 0.
  Sighting look() const {
    const std::lock_guard lock(mutex_);
    Sighting seen{.progress = progress_.load(std::memory_order_relaxed)};
    for (const Scope* scope : scopes_) {
      if (scope->operation_.empty()) continue;
      seen = {std::string(scope->operation_), seen.step, {}, false, {}, seen.progress};
      if (scope->refine_) (*scope->refine_)(seen);
    }
    for (const Scope* scope : scopes_) {
      if (scope->operation_.empty() && scope->refine_) (*scope->refine_)(seen);
    }
    return seen;
  }

 private:
  static constexpr size_t kUsualDepth = 8;

  void add(const Scope& scope) {
    const std::lock_guard lock(mutex_);
    scopes_.push_back(&scope);
    advance();
  }
  void remove(const Scope& scope) {
    const std::lock_guard lock(mutex_);
    std::erase(scopes_, &scope);
    advance();
  }

  alignas(64) std::atomic<uint64_t> progress_ = 0;
  mutable std::mutex mutex_;
  std::vector<const Scope*> scopes_;
};

}  // namespace meshwright
