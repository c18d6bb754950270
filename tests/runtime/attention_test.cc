// Attention in every instruction set, against its definition in float64.
#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <vector>

#include "tests/runtime/support/seeded.h"
#include "tests/runtime/support/tile_kernels.h"

namespace meshwright::cpu {
namespace {

// Each row is followed by a NaN, which must be neither read nor replaced.
struct HeadMatrix {
  HeadMatrix(int64_t rows, int64_t width, std::mt19937& random)
      : stride(width + 1), numbers(rows * stride, NAN), exact(rows * stride) {
    for (size_t i = 0; i < numbers.size(); ++i) {
      if ((i + 1) % stride != 0) numbers[i] = std::normal_distribution<float>()(random);
    }
  }
  MatrixView view() const { return {numbers.data(), Element::kF32, stride, 1}; }
  float* operator[](int64_t row) { return &numbers[row * stride]; }
  double* exactRow(int64_t row) { return &exact[row * stride]; }

  void expectExact() const {
    for (size_t i = 0; i < numbers.size(); ++i) {
      if ((i + 1) % stride == 0) {
        ASSERT_TRUE(std::isnan(numbers[i]));
      } else {
        ASSERT_NEAR(numbers[i], exact[i], 3e-5) << "at " << i;
      }
    }
  }

  int64_t stride;
  std::vector<float> numbers;
  std::vector<double> exact;
};

void run(const TileKernels& kernels, const AttentionHead& head) {
  struct alignas(64) Line {
    std::array<uint8_t, 64> bytes;
  };
  Line guard{};
  guard.bytes.fill(0xFF);
  std::vector<Line> scratch((kernels.attentionScratchBytes(head) / sizeof(Line)) + 1, guard);
  kernels.attend(head, reinterpret_cast<std::byte*>(scratch.data()));
  ASSERT_EQ(scratch.back().bytes, guard.bytes);
}

void expectAttention(AttentionHead head, bool isMasked, std::mt19937& random) {
  const int64_t d = head.features;
  const int64_t e = head.valueFeatures;
  HeadMatrix q(head.queries, d, random), k(head.keys, d, random), v(head.keys, e, random);
  HeadMatrix g(head.queries, e, random), mask(head.queries, head.keys, random);
  HeadMatrix y = g, dq = q, dk = k, dv = v;
  std::vector<uint8_t> kept(head.queries * head.keys, 1);
  for (int64_t i = 0; i < head.queries; ++i) {
    const int64_t first = static_cast<int64_t>(random() % head.keys);
    std::vector<double> weights(head.keys), gradients(head.keys);
    double total = 0;
    for (int64_t j = 0; j < head.keys; ++j) {
      if (isMasked && (j < first || j > first + 20)) mask[i][j] = -INFINITY;
      if (isMasked) kept[(i * head.keys) + j] = random() % 4 != 0;
      double score = isMasked ? mask[i][j] : 0;
      for (int64_t x = 0; x < d; ++x) score += double{head.scale} * q[i][x] * k[j][x];
      total += weights[j] = head.causal && j > i ? 0 : std::exp(score);
      for (int64_t x = 0; x < e; ++x) gradients[j] += kept[(i * head.keys) + j] * g[i][x] * v[j][x];
    }
    double mean = 0;
    for (int64_t j = 0; total > 0 && j < head.keys; ++j)
      mean += (weights[j] /= total) * gradients[j];
    for (int64_t j = 0; j < head.keys; ++j) {
      const double used = weights[j] * kept[(i * head.keys) + j];
      const double slope = weights[j] * (gradients[j] - mean) * head.scale;
      for (int64_t x = 0; x < e; ++x) {
        y.exactRow(i)[x] += used * v[j][x];
        dv.exactRow(j)[x] += used * g[i][x];
      }
      for (int64_t x = 0; x < d; ++x) {
        dq.exactRow(i)[x] += slope * k[j][x];
        dk.exactRow(j)[x] += slope * q[i][x];
      }
    }
  }
  std::tie(head.query, head.key, head.value) = std::tuple(q.view(), k.view(), v.view());
  if (isMasked) head.mask = mask.view();
  if (isMasked) head.kept = {kept.data(), Element::kF32, head.keys, 1};
  for (const TileKernels* kernels : runnableKernels()) {
    std::array results{y, dq, dk, dv};
    AttentionHead forward = head;
    forward.output = results[0].view();
    for (forward.parts = 2; forward.part < 2; ++forward.part) run(*kernels, forward);
    AttentionHead backward = head;
    backward.isBackward = true;
    backward.outputGradient = g.view();
    backward.queryGradient = results[1].view();
    backward.keyGradient = results[2].view();
    backward.valueGradient = results[3].view();
    run(*kernels, backward);
    for (const HeadMatrix& result : results) result.expectExact();
  }
}

TEST(Attention, IsRightInEveryInstructionSet) {
  std::mt19937 random = seeded(3);
  for (int repeat = 0; repeat < 40; ++repeat) {
    const auto size = [&](int most) { return 1 + static_cast<int64_t>(random() % most); };
    const int longest = repeat < 32 ? 40 : 300;
    const AttentionHead head{.queries = size(longest),
                             .keys = size(longest),
                             .features = size(repeat < 32 ? 80 : 20),
                             .valueFeatures = size(repeat < 32 ? 80 : 20),
                             .scale = 0.2F,
                             .causal = repeat % 2 == 0,
                             .zeroNans = true};
    SCOPED_TRACE(repeat);
    expectAttention(head, repeat % 4 < 2, random);
  }
}

}  // namespace
}  // namespace meshwright::cpu
