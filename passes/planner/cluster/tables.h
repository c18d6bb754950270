// The tables of measured times that describe a CPU, and how they are read.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "passes/planner/cluster/cluster.pb.h"

namespace meshwright::planner {

/// In the order of `kTableKinds`.
enum class TableId : uint8_t {
  Stream,
  ColdProduct,
  ProductNn,
  ProductNt,
  ProductTn,
  HalfProductNn,
  HalfProductNt,
  HalfProductTn,
  Convolution,
  InputGradient,
  WeightGradient,
  Depthwise,
  DepthwiseInputGradient,
  DepthwiseWeightGradient,
  Attention,
  AttentionGradient,
  AllReduce,
  AllGather,
  ReduceScatter,
  Exchange,
};

struct TableKind {
  std::string_view name;
  int axes;
};

inline constexpr auto kTableKinds = std::to_array<TableKind>({
    // Bytes. A kernel goes through that many, again and again.
    {"stream", 1},
    // Bytes. What products lose by going through that many, and not finding them in the cache.
    {"cold product", 1},
    // m, n and k.
    {"product NN", 3},
    {"product NT", 3},
    {"product TN", 3},
    {"16-bit product NN", 3},
    {"16-bit product NT", 3},
    {"16-bit product TN", 3},
    // Input channels, output channels, taps, and the windows of all samples.
    {"convolution", 4},
    {"input gradient", 4},
    {"weight gradient", 4},
    // Channels, taps and windows.
    {"depthwise convolution", 3},
    {"depthwise input gradient", 3},
    {"depthwise weight gradient", 3},
    // Queries, keys and a head's width.
    {"attention", 3},
    {"attention gradient", 3},
    // Bytes, between two ranks.
    {"all-reduce", 1},
    {"all-gather", 1},
    {"reduce-scatter", 1},
    {"exchange", 1},
});

inline TableId operator+(TableId first, int later) {
  return static_cast<TableId>(static_cast<int>(first) + later);
}

class Table {
 public:
  /// `measured` is valid, and outlives this.
  explicit Table(const plan::Cluster::Table& measured) : measured_(measured) {}

  /// Linear along each axis, which is exact for a sum of terms such as m * n * k, m * k and 1.
  /// Beyond the largest sizes the time grows in proportion.
  double seconds(std::initializer_list<double> sizes) const { return read(sizes, false); }
  /// Beyond the largest sizes it follows the last slope, as fixed costs fade. Noise in the table
  /// can lead that astray, so it stays between `least` and `seconds()`.
  double extrapolated(std::initializer_list<double> sizes, double least) const;
  /// Of a table with one axis: the time per unit of size, linear in the size's logarithm.
  double secondsPerUnit(double size) const;

 private:
  double read(std::span<const double> sizes, bool followsSlope) const;

  const plan::Cluster::Table& measured_;
};

}  // namespace meshwright::planner
