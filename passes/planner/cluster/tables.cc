#include "passes/planner/cluster/tables.h"

#include <algorithm>
#include <cmath>
#include "passes/units.h"

namespace meshwright::planner {
namespace {

constexpr size_t kMostAxes = 4;

/// The first of the two neighbouring sizes that are nearest to `size`.
int intervalOf(const plan::Cluster::Table::Axis& axis, double size) {
  const auto& sizes = axis.sizes();
  return static_cast<int>(std::upper_bound(sizes.begin() + 1, sizes.end() - 1, size) -
                          sizes.begin() - 1);
}

}  // namespace

double Table::read(std::span<const double> sizes, bool followsSlope) const {
  std::array<int, kMostAxes> below{};
  std::array<double, kMostAxes> share{};
  double scale = kMicro;
  const int axes = measured_.axis_size();
  for (int index = 0; index < axes; ++index) {
    const plan::Cluster::Table::Axis& axis = measured_.axis(index);
    double size = std::max(sizes[index], axis.sizes(0));
    if (const double last = *axis.sizes().rbegin(); size > last && !followsSlope) {
      scale *= size / last;
      size = last;
    }
    below[index] = intervalOf(axis, size);
    const double low = axis.sizes(below[index]);
    share[index] = (size - low) / (axis.sizes(below[index] + 1) - low);
  }
  double total = 0;
  for (int corner = 0; corner < 1 << axes; ++corner) {
    int position = 0;
    double weight = 1;
    for (int index = 0; index < axes; ++index) {
      const int step = (corner >> index) & 1;
      position = (position * measured_.axis(index).sizes_size()) + below[index] + step;
      weight *= step == 1 ? share[index] : 1 - share[index];
    }
    total += weight * measured_.us(position);
  }
  return total * scale;
}

double Table::extrapolated(std::initializer_list<double> sizes, double least) const {
  return std::min(seconds(sizes), std::max(least, read(sizes, true)));
}

double Table::secondsPerUnit(double size) const {
  const plan::Cluster::Table::Axis& axis = measured_.axis(0);
  size = std::clamp(size, axis.sizes(0), *axis.sizes().rbegin());
  const int below = intervalOf(axis, size);
  const double low = axis.sizes(below);
  const double high = axis.sizes(below + 1);
  return kMicro * std::lerp(measured_.us(below) / low, measured_.us(below + 1) / high,
                            std::log(size / low) / std::log(high / low));
}

}  // namespace meshwright::planner
