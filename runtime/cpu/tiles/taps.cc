// Convolutions straight from planes, with the windows across the lanes. No lane is idle however few
// the channels are.
#include "runtime/cpu/tiles/convolution.h"

namespace meshwright::cpu::MW_TILES {
namespace {

// The sums take 12 of 16 registers, or 24 of 32.
constexpr int kMostChannels = kLanes == 16 ? 6 : 3;
constexpr int kRuns = 4;
static_assert(kRuns * kLanes <= kPlaneSlack);

template <int kChannels>
void sumBlock(const TapSums& sums, int64_t channel, int64_t position, const float* weights) {
  const float* source = sums.source + position;
  const int64_t weightStride = sums.weightStride;
  weights += channel * weightStride;
  Vector totals[kChannels][kRuns] = {};
  for (const Tap *tap = sums.taps, *end = tap + sums.tapCount; tap != end; ++tap) {
    const float* run = source + tap->source;
    const float* weight = weights + tap->weight;
    Vector factors[kChannels];
#pragma GCC unroll 6
    for (int row = 0; row < kChannels; ++row) factors[row] = splat(weight[row * weightStride]);
#pragma GCC unroll 4
    for (int vector = 0; vector < kRuns; ++vector) {
      const Vector elements = load(run + vector * kLanes);
#pragma GCC unroll 6
      for (int row = 0; row < kChannels; ++row) totals[row][vector] += factors[row] * elements;
    }
  }
  const int64_t planeStride = sums.planeStride;
  float* plane = sums.planes + channel * planeStride + position;
#pragma GCC unroll 6
  for (int row = 0; row < kChannels; ++row, plane += planeStride) {
#pragma GCC unroll 4
    for (int vector = 0; vector < kRuns; ++vector) {
      store(plane + vector * kLanes, totals[row][vector]);
    }
  }
}

float sumByQuarters(Vector vector) {
  using Quarter = float __attribute__((vector_size(16)));
  Quarter quarters[kLanes / 4];
  std::memcpy(quarters, &vector, sizeof(vector));
  Quarter sum = quarters[0];
#pragma GCC unroll 4
  for (int index = 1; index < kLanes / 4; ++index) sum += quarters[index];
  return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

template <int kChannels>
void correlateBlock(const TapSums& sums, int64_t channel, int64_t firstTap, double* weights) {
  const Tap* taps = sums.taps + firstTap;
  const int64_t tapCount = lesser(kRuns, sums.tapCount - firstTap);
  const float* runs[kRuns];
#pragma GCC unroll 4
  for (int tap = 0; tap < kRuns; ++tap) {
    runs[tap] = sums.source + taps[lesser(tap, tapCount - 1)].source;
  }
  const int64_t planeStride = sums.planeStride;
  const int64_t positions = sums.positions;
  const float* planes = sums.planes + channel * planeStride;
  Vector totals[kChannels][kRuns] = {};
  const auto add = [&](int64_t position, auto read) __attribute__((always_inline)) {
    Vector factors[kChannels];
#pragma GCC unroll 6
    for (int row = 0; row < kChannels; ++row) {
      factors[row] = read(planes + row * planeStride + position);
    }
#pragma GCC unroll 4
    for (int tap = 0; tap < kRuns; ++tap) {
      const Vector elements = read(runs[tap] + position);
#pragma GCC unroll 6
      for (int row = 0; row < kChannels; ++row) totals[row][tap] += factors[row] * elements;
    }
  };
  int64_t position = 0;
  for (; position + kLanes <= positions; position += kLanes) {
    add(position, [](const float* from) { return load(from); });
  }
  if (position < positions) {
    add(position, [&](const float* from) { return loadFirst(from, positions - position); });
  }
#pragma GCC unroll 4
  for (int tap = 0; tap < kRuns; ++tap) {
    if (tap == tapCount) break;
#pragma GCC unroll 6
    for (int row = 0; row < kChannels; ++row) {
      weights[taps[tap].weight + (channel + row) * sums.weightStride] +=
          sumByQuarters(totals[row][tap]);
    }
  }
}

template <int kChannels>
struct Channels {
  static constexpr int kCount = kChannels;
};

// Calls `use` with a Channels and the first channel, for blocks that are as even as can be.
template <int... kLess>
void forChannelBlocks(int64_t channels, auto use, std::integer_sequence<int, kLess...>) {
  int64_t first = 0;
  for (int64_t blocks = divideUp(channels, kMostChannels); blocks > 0; --blocks) {
    const int64_t count = lesser(kMostChannels, divideUp(channels - first, blocks));
    ((count == kLess + 1 ? use(Channels<kLess + 1>(), first) : void()), ...);
    first += count;
  }
}

constexpr auto kBlockSizes = std::make_integer_sequence<int, kMostChannels>();

}  // namespace

void sumTaps(const TapSums& sums, const float* weights) {
  for (int64_t position = 0; position < sums.positions; position += kRuns * kLanes) {
    const auto sum = [&](auto block, int64_t channel) {
      sumBlock<block.kCount>(sums, channel, position, weights);
    };
    forChannelBlocks(sums.channels, sum, kBlockSizes);
  }
}

void correlateTaps(const TapSums& sums, double* weights) {
  const auto correlate = [&](auto block, int64_t channel) {
    for (int64_t tap = 0; tap < sums.tapCount; tap += kRuns) {
      correlateBlock<block.kCount>(sums, channel, tap, weights);
    }
  };
  forChannelBlocks(sums.channels, correlate, kBlockSizes);
}

}  // namespace meshwright::cpu::MW_TILES
