// Shardings to test with, and what they mean, worked out an element at a time.
#pragma once

#include <set>

#include "dialects/dist/sharding.h"

namespace meshwright {

/// `parseSharding("x=2", "[x, _]", {4, 4})`.
dist::Sharding parseSharding(StringRef mesh, StringRef spec, ArrayRef<int64_t> shape);
std::string textOf(const dist::Sharding& sharding);

/// Calls `visit` with every pair of shardings of small matrices, on many pairs of meshes. Of the
/// pairs on three axes, which are most of them, it takes every `stride`-th.
void forEachPair(int stride,
                 function_ref<void(const dist::Sharding&, const dist::Sharding&)> visit);

/// What `rank` holds, as row-major indices. Those of different addends differ.
std::set<int64_t> elementsAt(const dist::Sharding& sharding, int64_t rank);
/// How many elements `rank` holds of `to`, but not of `from`.
int64_t lackingAt(const dist::Sharding& from, const dist::Sharding& to, int64_t rank);

/// No test has more.
inline constexpr int64_t kTestRanks = 8;

}  // namespace meshwright
