// The ops by which the ranks of one class do their share of a routing.
#include "passes/partition/local_ops.h"
#include "passes/partition/routing.h"
#include "passes/sharding/memo.h"

namespace meshwright {
namespace {

using nn::Tensor;

/// Whether the boxes, in the order in which they arrive, are the joined supplies already.
bool arrivesJoined(const Share& share) {
  if (share.kept) return false;
  bool spansRows = false;
  for (const Demand* demand : share.demands) {
    if (spansRows && demand->supplies.size() > 1) return false;
    spansRows |= llvm::any_of(demand->supplies, [](const Supply& each) { return each.length > 1; });
  }
  return true;
}

/// Leaves out where they start.
void appendPattern(ArrayRef<Run> runs, std::vector<int64_t>& signature) {
  signature.push_back(std::ssize(runs));
  for (const Run& run : runs)
    signature.insert(signature.end(), {run.begin - runs[0].begin, run.length});
}

void appendPattern(const Box& box, std::vector<int64_t>& signature) {
  for (const Supply* supply : box) appendPattern(supply->runs, signature);
}

/// The indices `runs` of `dim`, which each rank moves to begin at its entry of `starts`.
Tensor take(Tensor x, int64_t dim, ArrayRef<Run> runs, ArrayRef<int64_t> starts) {
  if (runs.size() == 1) return sliceFrom(x, dim, starts, runs[0].length);
  nn::Builder& builder = x.builder();
  const bool isShared = llvm::all_equal(starts);
  Shape indices;
  for (const Run& run : runs) {
    const int64_t begin = run.begin - (isShared ? 0 : runs[0].begin);
    llvm::append_range(indices, llvm::seq(begin, begin + run.length));
  }
  Tensor table = builder.constant(builder.getI64TensorAttr(indices));
  if (!isShared) table = table + broadcastTo(rankConstant(builder, starts), table.shape());
  return gather(x, table, dim);
}

Tensor takeBox(Tensor tile, ArrayRef<const Share*> shares,
               function_ref<const Box&(const Share&)> boxOf) {
  for (const int64_t dim : llvm::seq(tile.rank())) {
    Shape starts;
    for (const Share* share : shares) starts.push_back(boxOf(*share)[dim]->runs[0].begin);
    tile = take(tile, dim, boxOf(*shares[0])[dim]->runs, starts);
  }
  return tile;
}

Tensor sourceOf(Tensor tile, ArrayRef<const Share*> shares) {
  SmallVector<Tensor> pieces;
  for (const size_t index : llvm::seq(shares[0]->packed.size())) {
    pieces.push_back(flattened(takeBox(
        tile, shares, [&](const Share& share) -> const Box& { return share.packed[index]; })));
  }
  return pieces.empty() ? flattened(tile) : concat(pieces, 0);
}

Tensor transfer(Tensor source, const Routing& routing, const Share& share) {
  nn::Builder& builder = source.builder();
  int64_t received = share.wanted ? elementsIn(*share.wanted) : 0;
  if (share.kept) received -= elementsIn(shapeOfBox(share.incoming[*share.kept]));
  constexpr int64_t kColumns = exec::StartOp::kPieceColumns;
  const auto table = RankedTensorType::get({std::ssize(routing.pieces()) / kColumns, kColumns},
                                           builder.getI64Type());
  const Tensor pending = builder.make<exec::StartOp>(
      source.type().clone({received}), source.value(), exec::Collective::SendRecv,
      DenseIntElementsAttr(), DenseI64ArrayAttr(), nn::Reduction::Sum,
      DenseIntElementsAttr::get(table, routing.pieces()));
  return builder.make<exec::WaitOp>(pending.value());
}

Tensor joinSupplies(Tensor tile, Tensor received, ArrayRef<const Share*> shares) {
  const Share& share = *shares[0];
  if (arrivesJoined(share)) return reshape(received, *share.wanted);
  SmallVector<Tensor> boxes;
  int64_t start = 0;
  for (auto [index, box] : llvm::enumerate(share.incoming)) {
    if (index == share.kept) {
      boxes.push_back(takeBox(
          tile, shares, [](const Share& each) -> const Box& { return each.incoming[*each.kept]; }));
      continue;
    }
    const Shape shape = shapeOfBox(box);
    boxes.push_back(reshape(sliceDim(received, 0, start, elementsIn(shape)), shape));
    start += elementsIn(shape);
  }
  Shape grid;
  for (const Demand* demand : share.demands) grid.push_back(std::ssize(demand->supplies));
  return joinGrid(boxes, grid);
}

}  // namespace

void appendShareSignature(const Share& share, std::vector<int64_t>& signature) {
  for (const std::optional<Shape>& shape : {share.held, share.wanted}) {
    appendList(shape.value_or(Shape{-1}), signature);
  }
  signature.insert(signature.end(), {share.communicates ? 1 : 0, std::ssize(share.packed)});
  for (const Box& box : share.packed) appendPattern(box, signature);
  if (share.incoming.empty()) return;
  signature.push_back(share.kept ? static_cast<int64_t>(*share.kept) : -1);
  if (share.kept) appendPattern(share.incoming[*share.kept], signature);
  const bool isJoined = arrivesJoined(share);
  for (const Demand* demand : share.demands) {
    appendPattern(demand->order, signature);
    Shape lengths;
    for (const Supply& supply : demand->supplies) lengths.push_back(supply.length);
    appendList(isJoined ? Shape() : lengths, signature);
  }
}

Value buildRouted(nn::Builder& builder, Value local, Type element, const Routing& routing,
                  ArrayRef<int64_t> ranks) {
  SmallVector<const Share*> shares;
  for (const int64_t rank : ranks) shares.push_back(&routing.shareOf(rank));
  const Share& share = *shares[0];
  const auto empty = [&](ArrayRef<int64_t> shape) {
    return builder.fill(RankedTensorType::get(shape, element), 0);
  };
  Tensor received;
  if (share.communicates) {
    received = transfer(local ? sourceOf(builder(local), shares) : empty({0}), routing, share);
  }
  if (!share.wanted) return nullptr;
  if (share.incoming.empty()) return empty(*share.wanted);
  Tensor result = joinSupplies(builder(local), received, shares);
  for (const int64_t dim : llvm::seq(result.rank())) {
    result = take(result, dim, share.demands[dim]->order, {0});
  }
  return result;
}

}  // namespace meshwright
