// Turns attention over a split sequence into a ring: each rank keeps its queries, and the blocks of
// keys and values pass from rank to rank. It is written in ordinary ops on global tensors, before
// differentiation, so every derivative is a ring too.
#include "dialects/nn/ops/attention.h"
#include "passes/attention/tile.h"
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/sharding/infer.h"

namespace meshwright {
namespace {

using nn::Reduction;
using nn::Tensor;

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// Whether `value` is its operand with only the dimensions before the last two changed.
bool changesOnlyHeads(Value value) {
  Operation* op = value.getDefiningOp();
  if (!isa<nn::ReshapeOp, nn::BroadcastOp>(op) || rankOf(op->getOperand(0)) < 2) return false;
  auto repeat = dyn_cast<nn::BroadcastOp>(op);
  return repeat ? repeat.getDims().drop_back().back() == rankOf(value) - 2
                : shapeOf(op->getOperand(0)).take_back(2) == shapeOf(value).take_back(2);
}

/// Grouped heads travel before they are repeated.
Value withoutRepeatedHeads(Value value) {
  while (changesOnlyHeads(value)) value = value.getDefiningOp()->getOperand(0);
  return value;
}

/// Does to `blocks` what was done to make `like`.
Tensor repeatHeads(Tensor blocks, Value like) {
  if (!changesOnlyHeads(like)) return blocks;
  blocks = repeatHeads(blocks, like.getDefiningOp()->getOperand(0));
  const Shape shape = nn::joined(nn::joined(blocks.shape()[0], shapeOf(like).drop_back(2)),
                                 blocks.shape().take_back(2));
  auto repeat = like.getDefiningOp<nn::BroadcastOp>();
  return repeat ? broadcast(blocks, shape, nn::joined(int64_t{0}, nn::shifted(repeat.getDims(), 1)))
                : reshape(blocks, shape);
}

// Tensors here are [blocks, batch..., positions in a block, features], with a block on each rank.
class Ring {
 public:
  Ring(nn::AttentionOp op, dist::MeshAttr mesh, dist::Axes axes)
      : op_(op),
        builder_(op),
        mesh_(mesh),
        axes_(std::move(axes)),
        blocks_(dist::extentOf(mesh.getSizes(), axes_)),
        sequenceDim_(op.getType().getRank() - 2),
        keyCount_(shapeOf(op.getKey())[sequenceDim_]) {}

  Value build() {
    const Tensor query = inBlocks(builder_(op_.getQuery()));
    Tensor key = inBlocks(builder_(withoutRepeatedHeads(op_.getKey())));
    Tensor value = inBlocks(builder_(withoutRepeatedHeads(op_.getValue())));
    const int64_t last = query.rank() - 1;
    Tensor highest;
    Tensor total;
    Tensor weighted;
    for (const int64_t turn : llvm::seq(blocks_)) {
      // The next blocks are on their way while these are used.
      const bool goesOn = turn + 1 < blocks_;
      const Tensor nextKey = goesOn ? roll(key, 1, 0) : Tensor();
      const Tensor nextValue = goesOn ? roll(value, 1, 0) : Tensor();
      const Tensor scores =
          masked(nn::batchedDot("wy", "xy", "wx", query, repeatHeads(key, op_.getKey())) *
                     op_.getScale().convertToDouble(),
                 turn);
      // The result does not depend on what is subtracted, so no gradient need pass through it.
      Tensor higher = nn::apply<nn::StopGradientOp>(reduce(Reduction::Max, scores, last));
      if (highest) higher = nn::apply<nn::MaximumOp>(highest, higher);
      const Tensor shift = select(equal(higher, kHidden), 0, higher);
      const Tensor weights = nn::apply<nn::ExpOp>(scores - spread(shift, scores.shape(), last));
      const Tensor used =
          op_.getKept() ? select(heldPartOf(op_.getKept(), turn), weights, 0) : weights;
      const Tensor share =
          nn::batchedDot("wx", "xz", "wz", used, repeatHeads(value, op_.getValue()));
      const Tensor kept = highest ? nn::apply<nn::ExpOp>(highest - shift) : Tensor();
      total = kept ? (total * kept) + sum(weights, last) : sum(weights, last);
      weighted = kept ? (weighted * spread(kept, share.shape(), last)) + share : share;
      std::tie(highest, key, value) = std::tuple(higher, nextKey, nextValue);
    }
    if (op_.getZeroNans()) total = select(equal(total, 0), 1, total);
    // Queries that are only padding may see no key, and must not put NaNs in the gradients.
    const Tensor isReal = positions(total.shape(), last - 1, 0) <
                          static_cast<double>(op_.getType().getDimSize(sequenceDim_));
    return fromBlocks(weighted / spread(select(isReal, total, 1), weighted.shape(), last));
  }

 private:
  /// Pads `dim` to equal blocks, and makes it two: the blocks, then the positions in one.
  Tensor cut(Tensor x, int64_t dim) const {
    Shape shape(x.shape());
    const auto length = static_cast<int64_t>(llvm::divideCeil(shape[dim], blocks_));
    shape[dim] = blocks_ * length;
    x = pad(x, shape, Shape(x.rank(), 0), Shape(x.rank(), 1));
    shape[dim] = length;
    shape.insert(shape.begin() + dim, blocks_);
    return reshape(x, shape);
  }

  Tensor onePerRank(Tensor x) {
    dist::Spec spec{std::vector<std::optional<dist::DimLayout>>(x.rank())};
    spec.dims[0] = dist::DimLayout{{dist::Spec::kWholeSize, axes_}};
    return builder_.make<dist::ShardOp>(x.value(),
                                        dist::ShardingAttr::get(mesh_.getContext(), mesh_, spec));
  }

  Tensor inBlocks(Tensor x) {
    const int64_t dim = x.rank() - 2;
    x = cut(x, dim);
    return onePerRank(transpose(x, nn::joined(dim, nn::otherDims(x.rank(), dim))));
  }

  Tensor fromBlocks(Tensor x) {
    Shape order = range(1, x.rank());
    order.insert(order.begin() + sequenceDim_, 0);
    Shape shape(op_.getType().getShape());
    const int64_t queries =
        std::exchange(shape[sequenceDim_], blocks_ * x.shape()[sequenceDim_ + 1]);
    return sliceDim(reshape(transpose(onePerRank(x), order), shape), sequenceDim_, 0, queries);
  }

  /// The block that each rank holds after `turn` turns.
  Tensor heldBlocks(int64_t turn) {
    const Tensor block = builder_.iota(blocks_, 0) - static_cast<double>(turn);
    return select(block < 0, block + static_cast<double>(blocks_), block);
  }

  /// The place in the whole sequence of each index along `dim` of such a block.
  Tensor positions(ArrayRef<int64_t> shape, int64_t dim, int64_t turn) {
    const Tensor first = broadcast(heldBlocks(turn) * static_cast<double>(shape[dim]), shape, 0);
    return first + builder_.iota(shape, dim);
  }

  /// What a mask says of each rank's queries and of the keys that it holds.
  Tensor heldPartOf(Value mask, int64_t turn) {
    Tensor& blocks = masks_[mask];
    if (!blocks) blocks = cut(inBlocks(builder_(mask)), rankOf(mask));
    return gather(blocks, heldBlocks(turn), rankOf(mask), 1);
  }

  Tensor masked(Tensor scores, int64_t turn) {
    const int64_t last = scores.rank() - 1;
    if (op_.getMask()) scores = scores + heldPartOf(op_.getMask(), turn);
    const Tensor keys = positions(scores.shape(), last, turn);
    if (keyCount_ % blocks_ != 0) {
      scores = select(keys < static_cast<double>(keyCount_), scores, kHidden);
    }
    if (!op_.getCausal()) return scores;
    return select(keys <= positions(scores.shape(), last - 1, 0), scores, kHidden);
  }

  nn::AttentionOp op_;
  nn::Builder builder_;
  dist::MeshAttr mesh_;
  dist::Axes axes_;
  int64_t blocks_;
  int64_t sequenceDim_;
  int64_t keyCount_;
  DenseMap<Value, Tensor> masks_;
};

/// Of the query, the key and the value. Queries whose positions do not matter are as good as heads.
bool isSplitWithinHeads(ArrayRef<dist::Sharding> operands, bool causal) {
  return llvm::any_of(operands, [&](const dist::Sharding& each) {
    const size_t within = &each == operands.begin() && !causal ? 1 : 2;
    return llvm::any_of(ArrayRef(each.dims).take_back(within),
                        [](const dist::DimLayout& dim) { return !dist::axesOf(dim).empty(); });
  });
}

}  // namespace

LogicalResult ringAttention(ModuleOp module) {
  Block* body = modelBody(module);
  if (!body) return failure();
  const auto ops = llvm::to_vector(body->getOps<nn::AttentionOp>());
  if (ops.empty() || rankCountOf(module) <= 1) return success();
  SmallVector<Value> operands;
  for (nn::AttentionOp op : ops) operands.append({op.getQuery(), op.getKey(), op.getValue()});
  const auto shardings = inferShardings(operands, *body, body->end());
  if (failed(shardings)) return failure();
  for (auto [position, attention] : llvm::enumerate(ops)) {
    nn::AttentionOp op = attention;
    const ArrayRef<dist::Sharding> own = ArrayRef(*shardings).slice(3 * position, 3);
    const dist::Sharding& query = own[0];
    const size_t dim = query.dims.size() - 2;
    const dist::Axes axes = dist::axesOf(query.dims[dim]);
    const auto isSplitAlike = [&](const dist::Sharding& each) {
      return each.mesh == query.mesh && dist::axesOf(each.dims[dim]) == axes;
    };
    const auto usesAxes = [&](const dist::Sharding& each) {
      return each.mesh != query.mesh ||
             llvm::any_of(axes, [&](int axis) { return each.splitsOver(axis); });
    };
    if (axes.empty() || !isSplitAlike(own[1]) || (usesAxes(own[2]) && !isSplitAlike(own[2]))) {
      if (isSplitWithinHeads(own, op.getCausal())) {
        op->setAttr(kSplitWithinHeadsAttr, UnitAttr::get(op.getContext()));
      }
      continue;
    }
    op.replaceAllUsesWith(Ring(op, query.mesh, axes).build());
    op.erase();
  }
  return success();
}

}  // namespace meshwright
