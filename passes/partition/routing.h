// Who sends what to whom, when each rank wants any indices of a sharded tensor.
#pragma once

#include "dialects/exec/ops.h"
#include "passes/sharding/tiles.h"

namespace meshwright {

/// What one block of a dimension supplies of the indices that some ranks want.
struct Supply {
  int64_t block = 0;
  Runs runs;  // Of the holders' local indices.
  int64_t length = 0;
};

/// The indices that some ranks want of one dimension.
struct Demand {
  SmallVector<Supply> supplies;
  Runs order;  // Where they lie in the supplies, once those are joined.
};

/// What passes from one rank to another: a supply of each dimension.
using Box = SmallVector<const Supply*>;

/// One rank's part in a routing.
struct Share {
  std::optional<Shape> held;  // Local shapes; nothing outside the mesh.
  std::optional<Shape> wanted;
  SmallVector<const Demand*> demands;
  SmallVector<Box, 0> incoming;  // Row-major over the supplies, which is how they arrive.
  /// The one of those that bypasses the transfer, being the rank's own and most of the result.
  std::optional<size_t> kept;
  SmallVector<Box, 0> packed;  // What it sends; none if that can leave straight from the tile.
  bool communicates = false;
};

class Routing {
 public:
  static constexpr size_t kMostRemembered = 4096;

  /// The ranks of `to` want the indices `wanted[dim][block]` in place of their blocks. Each takes
  /// what it can from itself, and the rest from the holders that have sent the least.
  Routing(const dist::Sharding& from, const dist::Sharding& to,
          const std::vector<std::vector<Runs>>& wanted);
  Routing(Routing&&) = default;  // Shares point into it, so it has no copy.

  const Share& shareOf(int64_t rank) const;
  /// As `exec.start` has them.
  ArrayRef<int64_t> pieces() const { return pieces_; }

 private:
  struct Message;

  void placeInSource(int64_t sender, ArrayRef<Message> messages);

  std::vector<std::vector<Demand>> demands_;  // By dimension and block.
  std::vector<Share> shares_;                 // By rank, and lastly that of all further ranks.
  std::vector<int64_t> pieces_;
};

Shape shapeOfBox(const Box& box);

/// Appends numbers that are equal for shares that are the same ops.
void appendShareSignature(const Share& share, std::vector<int64_t>& signature);

/// What `ranks`, which are one class, want. `local` and the result are null outside their meshes.
Value buildRouted(nn::Builder& builder, Value local, Type element, const Routing& routing,
                  ArrayRef<int64_t> ranks);

}  // namespace meshwright
