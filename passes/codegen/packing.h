// Places blocks of memory whose lifetimes are all known.
#pragma once

#include <cstdint>
#include <span>

namespace meshwright {

struct Lifetime {
  int64_t bytes = 0;
  int64_t first = 0;  // The block is in use from this moment to `last`, both included.
  int64_t last = 0;
  int64_t offset = 0;
};

/// Sets the offsets, from 0, of blocks that are listed by `first`. Returns the bytes that they
/// span.
int64_t packLifetimes(std::span<Lifetime> blocks, int64_t alignment);

}  // namespace meshwright
