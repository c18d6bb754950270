#include "runtime/executor/shuffle.h"

#include <algorithm>
#include <bit>

#include "runtime/program/random.h"

namespace meshwright {

// A Feistel network permutes the numbers of an even count of bits. Applying it until the result is
// below `count` permutes just those.
int64_t shuffledEntry(int64_t seed, uint64_t epoch, int64_t count, int64_t position) {
  // With fewer bits or rounds, a short list's orders would not be equally likely.
  constexpr int kLeastHalf = 3;
  constexpr uint64_t kRounds = 6;
  const uint64_t key = threefry(streamKey(seed, "shuffle"), epoch);
  const int half = std::max<int>(kLeastHalf, (std::bit_width<uint64_t>(count - 1) + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half) - 1;
  uint64_t entry = position;
  do {
    for (uint64_t round = 0; round < kRounds; ++round) {
      const uint64_t low = entry & mask;
      entry = low << half | (((entry >> half) ^ threefry(key, round << 32 | low)) & mask);
    }
  } while (entry >= static_cast<uint64_t>(count));
  return static_cast<int64_t>(entry);
}

}  // namespace meshwright
