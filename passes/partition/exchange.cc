#include "passes/partition/exchange.h"

#include <numeric>

namespace meshwright {
namespace {

using dist::Sharding;
using nn::Tensor;
using Kind = dist::Step::Kind;

int64_t totalOf(ArrayRef<int64_t> values) {
  return std::accumulate(values.begin(), values.end(), int64_t{0});
}

/// The blocks of the last factor of `dim` that the rank's group holds over `axes`, its minor ones.
Cut cutOf(const Sharding& sharding, int64_t dim, const dist::Axes& axes,
          ArrayRef<int64_t> coordinates) {
  const ArrayRef<int64_t> mesh = sharding.mesh.getSizes();
  const Shape local = sharding.localShape(coordinates);
  dist::DimLayout leading = sharding.dims[dim];
  const dist::Factor last = leading.back();
  leading.pop_back();
  const int64_t members = dist::extentOf(mesh, axes);
  const int64_t first = dist::blockIndex(mesh, last, coordinates) / members * members;
  return {elementsIn(ArrayRef(local).take_front(dim)) *
              dist::localSize(mesh, leading, sharding.shape[dim] / last.size, coordinates),
          Shape(ArrayRef(last.blocks).slice(first, members)),
          elementsIn(ArrayRef(local).drop_front(dim + 1))};
}

/// Entry i * members + j: the indices that lie in block i of `from` and in block j of `to`.
Shape overlaps(ArrayRef<int64_t> from, ArrayRef<int64_t> to) {
  Shape lengths;
  for (int64_t fromStart = 0; const int64_t fromBlock : from) {
    for (int64_t toStart = 0; const int64_t toBlock : to) {
      const int64_t end = std::min(fromStart + fromBlock, toStart + toBlock);
      lengths.push_back(std::max<int64_t>(0, end - std::max(fromStart, toStart)));
      toStart += toBlock;
    }
    fromStart += fromBlock;
  }
  return lengths;
}

void planAllToAll(Exchange& exchange, const Sharding& from, const Sharding& to,
                  ArrayRef<int64_t> coordinates, int64_t member) {
  const dist::Step& step = exchange.step;
  const int64_t members = std::ssize(exchange.sent.blocks);
  if (step.gatheredDim == step.splitDim) {
    const Shape lengths = overlaps(exchange.received.blocks, exchange.sent.blocks);
    for (const int64_t peer : llvm::seq(members)) {
      exchange.sent.blocks[peer] = lengths[(member * members) + peer];
      exchange.received.blocks[peer] = lengths[(peer * members) + member];
    }
    exchange.counts = Cut{exchange.sent.outer, lengths, exchange.sent.inner}.pieceElements();
    return;
  }
  // What passes between two members has the sender's block of one dimension and the receiver's of
  // the other.
  Sharding both = from;
  both.dims[step.splitDim] = to.dims[step.splitDim];
  exchange.sent = cutOf(both, step.splitDim, step.axes, coordinates);
  exchange.received = cutOf(both, step.gatheredDim, step.axes, coordinates);
  Shape sender(coordinates);
  for (const int64_t peer : llvm::seq(members)) {
    sender[step.axes[0]] = peer;
    llvm::append_range(exchange.counts,
                       cutOf(both, step.splitDim, step.axes, sender).pieceElements());
  }
}

Tensor flatten(Tensor x) { return reshape(x, {elementsIn(x.shape())}); }

/// The pieces of `x`, one after another.
Tensor pack(Tensor x, const Cut& cut) {
  const int64_t members = std::ssize(cut.blocks);
  if (cut.outer == 1 || elementsIn(x) == 0) return flatten(x);
  if (llvm::all_equal(cut.blocks)) {
    return flatten(
        transpose(reshape(x, {cut.outer, members, cut.blocks[0] * cut.inner}), {1, 0, 2}));
  }
  const Tensor rows = reshape(x, {cut.outer, totalOf(cut.blocks) * cut.inner});
  SmallVector<Tensor> pieces;
  for (int64_t start = 0; const int64_t block : cut.blocks) {
    pieces.push_back(flatten(sliceDim(rows, 1, start, block * cut.inner)));
    start += block * cut.inner;
  }
  return concat(pieces, 0);
}

/// The inverse, up to a reshape.
Tensor unpack(Tensor pieces, const Cut& cut) {
  const int64_t members = std::ssize(cut.blocks);
  if (cut.outer == 1 || elementsIn(pieces) == 0) return pieces;
  if (llvm::all_equal(cut.blocks)) {
    return transpose(reshape(pieces, {members, cut.outer, cut.blocks[0] * cut.inner}), {1, 0, 2});
  }
  SmallVector<Tensor> columns;
  for (int64_t start = 0; const int64_t count : cut.pieceElements()) {
    columns.push_back(reshape(sliceDim(pieces, 0, start, count), {cut.outer, count / cut.outer}));
    start += count;
  }
  return concat(columns, 1);
}

Tensor communicate(Tensor source, const Exchange& exchange, const Sharding& from,
                   ArrayRef<int64_t> shape) {
  using exec::Collective;
  nn::Builder& builder = source.builder();
  const SmallVector<Shape> groups = from.mesh.getGroups(exchange.step.axes);
  Shape ranks;
  for (const Shape& group : groups) llvm::append_range(ranks, group);
  const auto table =
      RankedTensorType::get({std::ssize(groups), std::ssize(groups[0])}, builder.getI64Type());
  const Kind kind = exchange.step.kind;
  Collective collective = Collective::AllToAll;
  if (kind == Kind::AllReduce) collective = Collective::AllReduce;
  if (kind == Kind::AllGather) collective = Collective::AllGather;
  if (kind == Kind::ReduceScatter) collective = Collective::ReduceScatter;
  const bool reduces = kind == Kind::AllReduce || kind == Kind::ReduceScatter;
  const Tensor pending =
      builder.make<exec::StartOp>(source.type().clone(shape), source.value(), collective,
                                  DenseIntElementsAttr::get(table, ranks), exchange.counts,
                                  reduces ? from.reduction : nn::Reduction::Sum);
  return builder.make<exec::WaitOp>(pending.value());
}

Tensor rankConstant(nn::Builder& builder, const Sharding& from, const Sharding& to,
                    ArrayRef<Shape> coordinates) {
  Shape values;
  for (const Shape& each : coordinates) values.push_back(Exchange::at(from, to, each).rankConstant);
  return builder.make<exec::RankConstantOp>(RankedTensorType::get({}, builder.getI64Type()),
                                            values);
}

}  // namespace

Shape Cut::pieceElements() const {
  Shape counts;
  for (const int64_t block : blocks) counts.push_back(outer * block * inner);
  return counts;
}

Exchange Exchange::at(const Sharding& from, const Sharding& to, ArrayRef<int64_t> coordinates) {
  Exchange exchange{dist::Step::between(from, to).value()};
  const dist::Step& step = exchange.step;
  const int64_t member = dist::blockIndex(to.mesh.getSizes(), {1, step.axes}, coordinates);
  if (step.splitDim != dist::Step::kNoDim) {
    exchange.sent = cutOf(to, step.splitDim, step.axes, coordinates);
  }
  if (step.gatheredDim != dist::Step::kNoDim) {
    exchange.received = cutOf(from, step.gatheredDim, step.axes, coordinates);
  }
  switch (step.kind) {
    case Kind::AllReduce:
      exchange.counts = {elementsIn(to.localShape(coordinates))};
      break;
    case Kind::AllGather:
      exchange.counts = exchange.received.pieceElements();
      break;
    case Kind::ReduceScatter:
      exchange.counts = exchange.sent.pieceElements();
      break;
    case Kind::AllToAll:
      planAllToAll(exchange, from, to, coordinates, member);
      break;
    case Kind::MakePartial:
      exchange.rankConstant = member;
      break;
    case Kind::LocalSlice: {
      const ArrayRef<int64_t> blocks = exchange.sent.blocks;
      exchange.rankConstant = totalOf(blocks.take_front(member));
      exchange.sent.blocks = Shape{totalOf(blocks), blocks[member]};
    }
  }
  return exchange;
}

void Exchange::appendSignature(std::vector<int64_t>& signature) const {
  for (const Cut& cut : {sent, received}) {
    signature.insert(signature.end(), {cut.outer, cut.inner});
    llvm::append_range(signature, cut.blocks);
  }
  llvm::append_range(signature, counts);
}

Value buildExchange(Tensor local, const Sharding& from, const Sharding& to,
                    ArrayRef<Shape> coordinates) {
  nn::Builder& builder = local.builder();
  const Exchange exchange = Exchange::at(from, to, coordinates[0]);
  const Shape shape = to.localShape(coordinates[0]);
  const Kind kind = exchange.step.kind;
  if (kind == Kind::AllReduce) return communicate(local, exchange, from, shape);
  if (kind == Kind::MakePartial) {
    const Tensor isFirst = equal(rankConstant(builder, from, to, coordinates), 0);
    return select(broadcastTo(isFirst, shape), local,
                  builder.fill(shape, nn::identityOf(to.reduction, local.elementType())));
  }
  if (kind == Kind::LocalSlice) {
    if (elementsIn(shape) == 0) return builder.fill(local.type().clone(shape), 0);
    const auto& [outer, lengths, inner] = exchange.sent;
    const Tensor whole = reshape(local, {outer, lengths[0], inner});
    const Tensor start = rankConstant(builder, from, to, coordinates);
    return reshape(
        builder.make<exec::DynamicSliceOp>(local.type().clone({outer, lengths[1], inner}),
                                           whole.value(), start.value(), 1),
        shape);
  }
  const Tensor source = kind == Kind::AllGather ? flatten(local) : pack(local, exchange.sent);
  const Tensor pieces = communicate(source, exchange, from, {elementsIn(shape)});
  return reshape(kind == Kind::ReduceScatter ? pieces : unpack(pieces, exchange.received), shape);
}

}  // namespace meshwright
