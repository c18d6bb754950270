// The opaque handles that the libraries give out.
#pragma once

#include <bit>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "tests/emulator/core/call.h"

namespace meshwright::emulator {

// A number that no handle of any kind has had, so a stale or misplaced one is always noticed.
uintptr_t freshHandle();

// The live objects of one type, whose `kKind` names them in messages.
template <typename T>
class Handles {
 public:
  using Map = std::map<const void*, std::shared_ptr<T>>;

  static Map& all() { return immortal<Map>(); }

  template <typename Handle>
  static void add(Handle* result, std::shared_ptr<T> object) {
    output(result) = std::bit_cast<Handle>(freshHandle());
    all().emplace(*result, std::move(object));
  }

  static std::shared_ptr<T> get(const void* handle) {
    const auto found = all().find(handle);
    require(found != all().end(), "the ", T::kKind, " is ",
            handle ? "destroyed, or was never created" : "null");
    return found->second;
  }

  static std::shared_ptr<T> remove(const void* handle) {
    std::shared_ptr<T> object = get(handle);
    all().erase(handle);
    return object;
  }
};

}  // namespace meshwright::emulator
