// What attention's three kernels share. A block owns some queries of a head and sweeps over tiles
// of its keys, or the other way round.
#pragma once

#include "passes/codegen/cuda/attention/fragments.h"

namespace meshwright::cuda {

/// The score of a key that a query does not see.
inline constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// In elements, of the start and the end of each row. Memory must have been planned.
int64_t alignmentOf(const exec::AttentionMatrix& matrix);

class Sweep {
 public:
  struct Tiling {
    bool ownsKeys = false;
    int64_t bands = 1;
    int64_t tileRows = 64;
  };
  /// One step of the sweep.
  struct Tile {
    nn::Lanes first;
    std::array<nn::Lanes, 2>
        matrices;          // In shared memory: keys and values, or queries and gradients.
    nn::Lanes statistics;  // Likewise, of those queries.
    Fragments mask;        // What is added to the scores, if anything.
  };
  /// The highest score that the query of each number is known to have.
  using Highest = function_ref<nn::Lanes(const Tile&, const Values& carried, size_t number)>;

  Sweep(LaneEmitter& emitter, ThreadBlock& block, exec::AttentionOp op, Tiling tiling);

  const Warp& warp() const { return *warp_; }
  const GlobalMatrix& matrix(exec::AttentionRole role) const {
    return matrices_[static_cast<size_t>(role)];
  }
  /// The layout of a tile's scores.
  Fragments layout() const { return {tiling_.tileRows}; }

  /// Runs `body` on each tile that may weigh anything, while the next is on its way.
  Values run(const Values& initial, Highest highest,
             function_ref<Values(const Tile&, Values)> body);

  /// Of the owned rows, which `own` holds, with the tile's; -inf where hidden.
  Fragments scores(const Fragments& own, const Tile& tile) const;
  /// The weight of a score beside a higher one, which has weight 1.
  nn::Lanes weight(nn::Lanes score, nn::Lanes higher) const;
  /// Zeros where dropout takes the weight.
  Fragments onlyKept(const Fragments& numbers, const Tile& tile) const;
  /// Row `which` of the statistics, for the query of that number.
  nn::Lanes statistic(const Tile& tile, int64_t which, size_t number) const;

 private:
  /// Otherwise scores are kept as plain products, and `weight` scales them.
  bool scalesFirst() const;
  Fragments loadMask(exec::AttentionRole role, nn::Lanes first) const;
  nn::Lanes mayWeighAnything(const Tile& tile, const Values& carried, Highest highest) const;

  LaneEmitter& emitter_;
  ThreadBlock& block_;
  const Tiling tiling_;
  const double scale_;
  const bool causal_;
  int64_t ownCount_ = 0;
  int64_t otherCount_ = 0;
  nn::Lanes blockStart_;
  std::optional<Warp> warp_;
  std::array<GlobalMatrix, exec::kAttentionRoles.size()> matrices_;
};

}  // namespace meshwright::cuda
