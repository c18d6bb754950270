// Predicted seconds of single operations on a cluster. docs/predictions.md has the formulas.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>

#include "passes/planner/cluster/tables.h"
#include "runtime/program/program.pb.h"

namespace meshwright::planner {

/// `batch` products of [m, k] and [k, n] matrices.
struct Product {
  double batch = 1;
  double m = 1;
  double n = 1;
  double k = 1;
  program::DataType type = program::F32;  // Of the operands.
  bool lhsTransposed = false;
  bool rhsTransposed = false;

  double flops() const { return 2 * batch * m * n * k; }
};

/// Tiled attention for `batch` heads, or its gradient.
struct Attention {
  double batch = 1;
  double queries = 1;
  double keys = 1;
  double width = 1;  // Of a head.
  program::DataType type = program::F32;
  bool causal = false;
  bool backward = false;

  /// As if nothing were masked, and without the scores that the gradient computes again.
  double flops() const { return (backward ? 8 : 4) * batch * queries * keys * width; }
};

/// What a generated kernel does besides moving its operands. Only CPUs are charged for it.
struct Arithmetic {
  double vectorOps = 0;     // Instructions on one register.
  double libraryCalls = 0;  // Of functions such as sin, an element at a time.
};

/// How far apart the members of a group are.
struct Spread {
  int members = 1;
  int nodes = 1;
};

/// No call takes longer than a microsecond, besides reading a list of ranks.
class CostModel {
 public:
  /// As a `reach`: the data is in no cache.
  static constexpr double kUncached = std::numeric_limits<double>::infinity();

  /// Consecutive ranks share a node. On a CPU, `ranks` also decides how many cores each has.
  CostModel(plan::Cluster cluster, int ranks);

  const plan::Cluster& cluster() const { return *cluster_; }
  int ranks() const { return ranks_; }
  int ranksPerNode() const { return ranksPerNode_; }
  /// What one rank may use.
  double memoryBytes() const;
  double peakFlopsPerSecond(program::DataType type) const;
  /// Whether transfers run beside arithmetic. If not, the ranks' own cores do them.
  bool overlapsTransfers() const { return !cluster_->has_cpu(); }
  /// Ranks per core, or 1. A step whose ranks never wait takes this many times the seconds below.
  double crowding() const;

  /// Each includes its launch. `reach` is how many bytes the rank has touched since it last touched
  /// the operands, which decides the cache that they are in; the rank's total bytes will do.
  double product(const Product& product, double reach = kUncached) const;
  double convolution(const program::Convolution& convolution, double reach = kUncached) const;
  double attention(const Attention& attention, double reach = kUncached) const;
  /// A kernel that reads and writes `bytes` in all.
  double memoryBound(double bytes, double reach = kUncached) const;

  /// `bytes` is the whole tensor: an all-gather's result, a reduce-scatter's or an all-reduce's
  /// operand. For an all-to-all or a send, it is what one member gives. All ranks of a node are
  /// taken to communicate at once, each in its own group.
  double collective(program::Start::Kind kind, double bytes, Spread spread) const;
  double collective(program::Start::Kind kind, double bytes, std::span<const int> ranks) const {
    return collective(kind, bytes, spreadOf(ranks));
  }
  double send(double bytes, int sender, int receiver) const;
  Spread spreadOf(std::span<const int> ranks) const;

  /// The parts of a kernel's time, for operands that lie in different caches.
  double streaming(double bytes, double reach) const;
  double kernel(double streamingSeconds, const Arithmetic& arithmetic) const;
  /// What a library's operation loses to an operand that is not in the nearest caches.
  double fetching(double bytes, double reach) const;
  /// Its time with that loss, of which the arithmetic hides a part.
  static double withFetching(double seconds, double fetching);
  /// What a step costs besides its instructions, with inputs of that size.
  double stepOverhead(double inputBytes) const;

 private:
  std::optional<Table> table(TableId id) const;
  double launched(double secondsOnOneDevice) const;
  double fromRates(double flops, program::DataType type, double efficiency, double bytes) const;
  double overLinks(program::Start::Kind kind, double bytes, Spread spread) const;

  std::shared_ptr<const plan::Cluster> cluster_;
  std::array<const plan::Cluster::Table*, kTableKinds.size()> tables_{};
  int ranks_;
  int ranksPerNode_;
  int threads_ = 1;
};

}  // namespace meshwright::planner
