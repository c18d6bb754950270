#include "tests/emulator/cudnn/convolution.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <span>

#include "tests/emulator/core/call.h"

namespace meshwright::emulator::cudnn {
namespace {

int64_t productOf(std::span<const int> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

// Positions within one channel of x, w and y that are multiplied together.
using Meeting = std::array<int64_t, 3>;

std::vector<Meeting> meetingsOf(const Convolution& convolution) {
  const auto& [x, w, y] = convolution.sizes;
  const Windows& windows = convolution.windows;
  std::vector<Meeting> meetings = {{0, 0, 0}};
  for (size_t dim = 2; dim < x.size(); ++dim) {
    std::vector<Meeting> longer;
    for (const Meeting& outer : meetings) {
      for (int64_t tap = 0; tap < w[dim]; ++tap) {
        for (int64_t window = 0; window < y[dim]; ++window) {
          const int64_t at = window * windows.strides[dim - 2] + tap * windows.dilations[dim - 2] -
                             windows.paddings[dim - 2];
          if (at < 0 || at >= x[dim]) continue;
          longer.push_back(
              {outer[kX] * x[dim] + at, outer[kW] * w[dim] + tap, outer[kY] * y[dim] + window});
        }
      }
    }
    meetings = std::move(longer);
  }
  return meetings;
}

std::vector<double> compute(const Convolution& convolution,
                            const std::array<std::vector<float>, 3>& data) {
  const Unlocked unlocked;
  const auto& [x, w, y] = convolution.sizes;
  const std::vector<Meeting> meetings = meetingsOf(convolution);
  const Role written = convolution.written;
  const int first = (written + 1) % 3;
  const int second = (written + 2) % 3;
  std::vector<double> sums(productOf(convolution.sizes[written]));
  for (int64_t sample = 0; sample < x[0]; ++sample) {
    for (int64_t output = 0; output < w[0]; ++output) {
      const int64_t group = output / (w[0] / convolution.windows.groups);
      for (int64_t input = 0; input < w[1]; ++input) {
        const Meeting base = {
            (sample * x[1] + group * w[1] + input) * productOf(std::span(x).subspan(2)),
            (output * w[1] + input) * productOf(std::span(w).subspan(2)),
            (sample * y[1] + output) * productOf(std::span(y).subspan(2))};
        for (const Meeting& at : meetings) {
          sums[base[written] + at[written]] +=
              data[first][base[first] + at[first]] * data[second][base[second] + at[second]];
        }
      }
    }
  }
  return sums;
}

}  // namespace

uint64_t Convolution::bytesOf(Role role) const {
  return productOf(sizes[role]) * emulator::bytesOf(type);
}

void Convolution::operator()(Execution& execution) const {
  if (workspaceBytes > 0)
    std::memset(execution.write(workspace, workspaceBytes), 0xff, workspaceBytes);
  const bool roundsToTf32 = windows.math != CUDNN_FMA_MATH;
  std::array<std::vector<float>, 3> data;
  for (const Role role : {kX, kW, kY}) {
    if (role == written) continue;
    const void* stored = execution.read(addresses[role], bytesOf(role));
    for (int64_t i = 0, count = productOf(sizes[role]); i < count; ++i) {
      const auto value = static_cast<float>(readFloat(type, stored, i));
      data[role].push_back(roundsToTf32 ? toTf32(value) : value);
    }
  }
  const std::vector<double> sums = compute(*this, data);
  void* result = execution.write(addresses[written], bytesOf(written));
  for (size_t i = 0; i < sums.size(); ++i) writeFloat(type, result, i, sums[i]);
}

}  // namespace meshwright::emulator::cudnn
