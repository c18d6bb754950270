#include "runtime/cpu/tiles/softmax.h"

namespace meshwright::cpu::MW_TILES {
namespace {

using Bytes = uint8_t __attribute__((vector_size(kLanes)));

constexpr float kInfinity = __builtin_inff();
// Beside any greater float32, a mask this low leaves a key no weight at all.
constexpr float kHiding = -1e30F;

Vector larger(Vector a, Vector b) { return a > b ? a : b; }

// Every lane gets the result.
template <int kDistance = kLanes / 2, typename Combine, int... kLane>
Vector combineLanes(Vector x, Combine combine, std::integer_sequence<int, kLane...> lanes) {
  x = combine(x, __builtin_shufflevector(x, x, (kLane ^ kDistance)...));
  if constexpr (kDistance > 1) return combineLanes<kDistance / 2>(x, combine, lanes);
  return x;
}

float largestLane(Vector x) {
  return combineLanes(x, larger, std::make_integer_sequence<int, kLanes>())[0];
}

float sumOfLanes(Vector x) {
  const auto add = [](Vector a, Vector b) { return a + b; };
  return combineLanes(x, add, std::make_integer_sequence<int, kLanes>())[0];
}

// For x up to 0, within two units in the last place. What would be subnormal is 0.
[[gnu::always_inline]] inline Vector exponential(Vector x) {
  // Adding this rounds to an integer, and leaves that plus the exponent's bias in the low bits.
  constexpr float kRounder = 0x1.8p23F + 127;
  constexpr float kLn2High = 0x1.62e4p-1F;
  constexpr float kLn2Low = 0x1.7f7d1cp-20F;
  const Vector biased = x * 0x1.715476p0F + kRounder;
  const Vector power = biased - kRounder;
  const Vector rest = x - power * kLn2High - power * kLn2Low;
  Vector sum = rest * (1.0F / 5040) + 1.0F / 720;
  sum = sum * rest + 1.0F / 120;
  sum = sum * rest + 1.0F / 24;
  sum = sum * rest + 1.0F / 6;
  sum = sum * rest + 0.5F;
  sum = sum * rest + 1;
  sum = sum * rest + 1;
  return x < -87 ? Vector{} : sum * bitsAs<Vector>(bitsAs<Bits>(biased) << 23);
}

[[gnu::always_inline]] inline Vector loadSome(const float* source, int64_t count) {
  return count == kLanes ? load(source) : loadFirst(source, count);
}

[[gnu::always_inline]] inline Vector onlyKept(Vector x, const uint8_t* kept, int64_t count) {
  Bytes bytes{};
  std::memcpy(&bytes, kept, count);
  return __builtin_convertvector(bytes, Integers) != 0 ? x : Vector{};
}

[[gnu::always_inline]] inline Vector onlyFirst(Vector x, int64_t count, float rest) {
  if (count == kLanes) return x;
  return laneNumbers() < static_cast<int32_t>(count) ? x : splat(rest);
}

bool hidesAll(const float* mask, int64_t count) {
  const Vector isSeen = loadSome(mask, count) <= kHiding ? Vector{} : splat(1);
  return largestLane(onlyFirst(isSeen, count, 0)) == 0;
}

}  // namespace

QueryRow::QueryRow(const AttentionHead& head, int64_t query)
    : end_(head.causal ? lesser(head.keys, query + 1) : head.keys),
      scale_(head.scale),
      zeroNans_(head.zeroNans) {
  if (head.kept.data) {
    kept_ = static_cast<const uint8_t*>(head.kept.data) + query * head.kept.rowStride;
  }
  if (!head.mask.data) return;
  mask_ = static_cast<const float*>(head.mask.data) + query * head.mask.rowStride;
  const auto isHidden = [&](int64_t key) {
    return hidesAll(mask_ + key, lesser(kLanes, end_ - key));
  };
  int64_t first = 0;
  while (first < end_ && isHidden(first)) first += kLanes;
  // Where all are that low, the highest of them still count.
  if (first >= end_) return;
  int64_t last = (end_ - 1) / kLanes * kLanes;
  while (isHidden(last)) last -= kLanes;
  begin_ = first;
  end_ = lesser(end_, last + kLanes);
}

// The body gets a key, and how many from there on count.
template <typename Body>
[[gnu::always_inline]] inline void QueryRow::forEachVector(Body body) const {
  const int64_t end = end_;
  int64_t key = begin_;
  for (; key + kLanes <= end; key += kLanes) body(key, kLanes);
  if (key < end) body(key, end - key);
}

float QueryRow::exponentiate(float* scores) const {
  const float scale = scale_;
  const float* mask = mask_;
  Vector best = splat(-kInfinity);
  forEachVector([&](int64_t key, int64_t count) __attribute__((always_inline)) {
    Vector score = load(scores + key) * scale;
    if (mask) score += loadSome(mask + key, count);
    score = onlyFirst(score, count, -kInfinity);
    store(scores + key, score);
    best = larger(best, score);
  });
  const float highest = largestLane(best);
  const Vector shift = splat(highest == -kInfinity ? 0 : highest);
  Vector totals{};
  for (int64_t key = begin_, end = end_; key < end; key += kLanes) {
    const Vector weight = exponential(load(scores + key) - shift);
    store(scores + key, weight);
    totals += weight;
  }
  const float total = sumOfLanes(totals);
  if (total != 0) return 1 / total;
  return zeroNans_ ? 0 : __builtin_nanf("");
}

void QueryRow::drop(float* weights) const {
  const uint8_t* kept = kept_;
  if (!kept) return;
  forEachVector([&](int64_t key, int64_t count) __attribute__((always_inline)) {
    store(weights + key, onlyKept(load(weights + key), kept + key, count));
  });
}

void QueryRow::differentiate(float* weights, float factor, float* gradients) const {
  drop(gradients);
  Vector totals{};
  forEachVector([&](int64_t key, int64_t count) __attribute__((always_inline)) {
    totals += onlyFirst(load(weights + key) * load(gradients + key), count, 0);
  });
  const float mean = sumOfLanes(totals) * factor;
  const float scale = scale_;
  forEachVector([&](int64_t key, int64_t count) __attribute__((always_inline)) {
    const Vector weight = load(weights + key) * factor;
    store(weights + key, weight);
    store(gradients + key, onlyFirst(weight * (load(gradients + key) - mean) * scale, count, 0));
  });
  drop(weights);
}

void QueryRow::clearAround(float* numbers, Range all) const {
  const auto clear = [&](int64_t key, int64_t end) {
    for (; key < end; key += kLanes) {
      // Keeps the compiler from calling memset for these few vectors.
      asm("" : "+r"(key));
      store(numbers + key, Vector{});
    }
  };
  clear(all.begin, begin_);
  clear(keys().end, all.end);
}

}  // namespace meshwright::cpu::MW_TILES
