// The ops by which the ranks of one class do their share of a routing.
#include <numeric>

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

Shape lengthsOf(const Demand& demand) {
  Shape lengths;
  for (const Supply& supply : demand.supplies) lengths.push_back(supply.length);
  return lengths;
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
  // Gathering whole rows keeps the table of indices small.
  int64_t row = x.shape()[dim];
  for (const int64_t start : starts) row = std::gcd(row, start);
  for (const Run& run : runs) row = std::gcd(row, std::gcd(run.begin, run.length));
  const bool isShared = llvm::all_equal(starts);
  Shape indices;
  for (const Run& run : runs) {
    const int64_t begin = run.begin - (isShared ? 0 : runs[0].begin);
    llvm::append_range(indices, llvm::seq(begin / row, (begin + run.length) / row));
  }
  nn::Builder& builder = x.builder();
  Tensor table = builder.constant(builder.getI64TensorAttr(indices));
  if (!isShared) {
    const auto rows = llvm::map_to_vector(starts, [&](int64_t start) { return start / row; });
    table = table + broadcastTo(rankConstant(builder, rows), table.shape());
  }
  const Shape rows{elementsIn(x.shape().take_front(dim)), x.shape()[dim] / row,
                   row * elementsIn(x.shape().drop_front(dim + 1))};
  Shape shape(x.shape());
  shape[dim] = lengthOf(runs);
  return reshape(gather(reshape(x, rows), table, 1), shape);
}

using BoxOf = function_ref<const Box&(const Share&)>;

Shape startsOf(ArrayRef<const Share*> shares, BoxOf boxOf, int64_t dim) {
  Shape starts;
  for (const Share* share : shares) starts.push_back(boxOf(*share)[dim]->runs[0].begin);
  return starts;
}

/// Leaves the dimension `skipped` whole.
Tensor takeBox(Tensor tile, ArrayRef<const Share*> shares, BoxOf boxOf, int64_t skipped = -1) {
  for (const int64_t dim : llvm::seq(tile.rank())) {
    if (dim == skipped) continue;
    tile = take(tile, dim, boxOf(*shares[0])[dim]->runs, startsOf(shares, boxOf, dim));
  }
  return tile;
}

/// Whether each rank's packed box `index` continues the one before it along `dim`.
bool continues(ArrayRef<const Share*> shares, size_t index, int64_t dim) {
  return index < shares[0]->packed.size() &&
         llvm::all_of(
             shares,
             [&](const Share* share) {
               for (auto [each, a, b] :
                    llvm::enumerate(share->packed[index - 1], share->packed[index])) {
                 const bool abuts = a->runs.size() == 1 && b->runs.size() == 1 &&
                                    a->runs[0].end() == b->runs[0].begin;
                 if (std::cmp_equal(each, dim) ? !abuts : a->runs != b->runs) return false;
               }
               return true;
             });
}

/// Boxes that continue each other are cut out together.
Tensor sourceOf(Tensor tile, ArrayRef<const Share*> shares) {
  const ArrayRef<Box> packed = shares[0]->packed;
  SmallVector<Tensor> pieces;
  for (size_t next = 0; next < packed.size();) {
    const size_t first = next++;
    const auto firstBox = [&](const Share& share) -> const Box& { return share.packed[first]; };
    int64_t dim = tile.rank() - 1;
    while (dim >= 0 && !continues(shares, next, dim)) --dim;
    const Tensor part = takeBox(tile, shares, firstBox, dim);
    if (dim < 0) {
      pieces.push_back(flattened(part));
      continue;
    }
    Shape blocks{packed[first][dim]->length};
    while (continues(shares, next, dim)) blocks.push_back(packed[next++][dim]->length);
    const int64_t length = sumOf(blocks);
    pieces.push_back(
        packAlong(sliceFrom(part, dim, startsOf(shares, firstBox, dim), length), dim, blocks));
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
  Shape grid;
  for (const Demand* demand : share.demands) grid.push_back(std::ssize(demand->supplies));
  if (const int64_t dim = llvm::find(grid, elementsIn(grid)) - grid.begin();
      !share.kept && dim < std::ssize(grid)) {
    return unpackAlong(received, *share.wanted, dim, lengthsOf(*share.demands[dim]));
  }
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
    appendList(isJoined ? Shape() : lengthsOf(*demand), signature);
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
