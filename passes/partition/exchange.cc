#include "passes/partition/exchange.h"

#include "dialects/dist/remembered.h"
#include "passes/partition/cut.h"
#include "passes/partition/local_ops.h"
#include "passes/partition/routing.h"
#include "passes/sharding/memo.h"

namespace meshwright {
namespace {

using dist::Interned;
using dist::Sharding;
using exec::Collective;
using nn::Reduction;
using nn::Tensor;
using Kind = dist::Step::Kind;

/// A step within the groups along some axes of one mesh.
struct GroupStep {
  const Interned& from;
  const Interned& to;
  const dist::Step& step;

  bool isLocal() const { return step.kind == Kind::LocalSlice || step.kind == Kind::MakePartial; }
  /// How the operand falls apart, and how the result is put together.
  Cut sent(ArrayRef<int64_t> coordinates) const {
    return {from, to, step.split, step.axes, coordinates};
  }
  Cut received(ArrayRef<int64_t> coordinates) const {
    return {to, from, step.gathered, step.axes, coordinates};
  }
  double extentOf(const dist::Axes& axes) const {
    return static_cast<double>(dist::extentOf(to.mesh.getSizes(), axes));
  }
};

/// Where each rank's piece starts in a local step, by side.
ArrayRef<Shape> startsOf(const GroupStep& group, ArrayRef<Shape> coordinates) {
  const dist::Facts facts(&group.from, &group.to, coordinates);
  return dist::remembered(group.to.mesh.getContext(), facts, [&] {
    SmallVector<Shape> starts;
    for (const Shape& each : coordinates) {
      const Cut cut = group.step.kind == Kind::LocalSlice ? group.sent(each) : group.received(each);
      const Shape blocks = cut.blocksAt(each);
      starts.resize(blocks.size());
      for (auto [list, side, block] : llvm::zip_equal(starts, cut.sides(), blocks)) {
        list.push_back(side.startOf(block));
      }
    }
    return starts;
  });
}

/// A row of ranks for each group.
DenseIntElementsAttr groupTable(dist::MeshAttr mesh, const dist::Axes& axes) {
  return dist::remembered(mesh.getContext(), dist::Facts(mesh, axes), [&] {
    const SmallVector<Shape> groups = mesh.getGroups(axes);
    Shape ranks;
    for (const Shape& members : groups) llvm::append_range(ranks, members);
    const auto table = RankedTensorType::get({std::ssize(groups), std::ssize(groups[0])},
                                             IntegerType::get(mesh.getContext(), 64));
    return DenseIntElementsAttr::get(table, ranks);
  });
}

Tensor localSlice(Tensor local, const GroupStep& group, ArrayRef<Shape> coordinates) {
  const Cut cut = group.sent(coordinates[0]);
  const Shape lengths = cut.pieceShape(cut.blocksAt(coordinates[0]));
  if (elementsIn(lengths) == 0) return local.builder().fill(local.type().clone(lengths), 0);
  const ArrayRef<Shape> starts = startsOf(group, coordinates);
  Tensor piece = reshape(local, cut.shape());
  for (const int64_t side : llvm::seq(std::ssize(lengths))) {
    piece = sliceFrom(piece, side, starts[side], lengths[side]);
  }
  return piece;
}

Tensor makePartial(Tensor local, const GroupStep& group, ArrayRef<Shape> coordinates) {
  const auto& [from, to, step] = group;
  nn::Builder& builder = local.builder();
  const bool averages = to.reduction == Reduction::Avg;
  const TypedAttr identity =
      nn::identityOf(averages ? Reduction::Sum : to.reduction, local.elementType());
  const Cut cut = group.received(coordinates[0]);
  const Shape shape = cut.shape();
  if (elementsIn(local) == 0) return builder.fill(shape, identity);

  dist::Factor copies{1, step.axes};  // The new axes along which the operand is replicated.
  std::erase_if(copies.axes, [&](int axis) { return from.splitsOver(axis); });
  const double fromDivisor = from.reduction == Reduction::Avg ? group.extentOf(from.partial) : 1;
  const double toDivisor = averages ? group.extentOf(to.partial) / group.extentOf(copies.axes) : 1;
  if (toDivisor > fromDivisor) local = local * (toDivisor / fromDivisor);
  if (toDivisor < fromDivisor) local = local / (fromDivisor / toDivisor);

  const ArrayRef<Shape> starts = startsOf(group, coordinates);
  Tensor tile = reshape(local, cut.pieceShape(cut.blocksAt(coordinates[0])));
  for (const int64_t side : llvm::seq(std::ssize(shape))) {
    tile = padFrom(tile, side, starts[side], shape[side], identity);
  }
  if (averages || copies.axes.empty()) return tile;
  Shape members;
  for (const Shape& each : coordinates) {
    members.push_back(dist::blockIndex(to.mesh.getSizes(), copies, each));
  }
  const Tensor isFirst = equal(rankConstant(builder, members), 0);
  return select(broadcastTo(isFirst, shape), tile, builder.fill(shape, identity));
}

Tensor communicate(Tensor source, const GroupStep& group, Collective collective,
                   ArrayRef<int64_t> counts, ArrayRef<int64_t> shape) {
  nn::Builder& builder = source.builder();
  const bool reduces = group.from.partial != group.to.partial;
  const bool averages = reduces && group.from.reduction == Reduction::Avg;
  const Tensor pending = builder.make<exec::StartOp>(
      source.type().clone(shape), source.value(), collective,
      groupTable(group.from.mesh, group.step.axes), builder.getDenseI64ArrayAttr(counts),
      reduces && !averages ? group.from.reduction : Reduction::Sum, DenseIntElementsAttr());
  const Tensor result = builder.make<exec::WaitOp>(pending.value());
  return averages ? result / group.extentOf(group.step.axes) : result;
}

/// What each member of the rank's group sends to each.
Shape allToAllCounts(const GroupStep& group, Shape sender) {
  const ArrayRef<int64_t> mesh = group.from.mesh.getSizes();
  Shape counts;
  for (int64_t member : llvm::seq(dist::extentOf(mesh, group.step.axes))) {
    for (const int axis : llvm::reverse(group.step.axes)) {
      sender[axis] = member % mesh[axis];
      member /= mesh[axis];
    }
    llvm::append_range(counts, group.sent(sender).pieceElements());
  }
  return counts;
}

/// The result, up to a reshape.
Tensor buildGroupStep(Tensor local, const GroupStep& group, ArrayRef<Shape> coordinates) {
  const Cut sent = group.sent(coordinates[0]);
  const Cut received = group.received(coordinates[0]);
  const Shape flat{elementsIn(received.shape())};
  switch (group.step.kind) {
    case Kind::LocalSlice:
      return localSlice(local, group, coordinates);
    case Kind::MakePartial:
      return makePartial(local, group, coordinates);
    case Kind::AllReduce:
      return communicate(local, group, Collective::AllReduce, flat, local.shape());
    case Kind::ReduceScatter:
      return communicate(sent.pack(local), group, Collective::ReduceScatter, sent.pieceElements(),
                         flat);
    case Kind::AllGather:
      return received.unpack(communicate(flattened(local), group, Collective::AllGather,
                                         received.pieceElements(), flat));
    default:
      return received.unpack(communicate(sent.pack(local), group, Collective::AllToAll,
                                         allToAllCounts(group, coordinates[0]), flat));
  }
}

const Routing& routingOf(const Sharding& from, const Sharding& to) {
  thread_local Memo<Routing> routings(Routing::kMostRemembered);
  return routings.get(keyOf(from, to), [&] { return Routing(from, to, Tiling(to).runs); });
}

}  // namespace

ExchangeSignatures::ExchangeSignatures(const Interned& from, const Interned& to)
    : from_(from),
      to_(to),
      step_(stepBetween(from, to).value()),
      routing_(step_.isRouted() ? &routingOf(from, to) : nullptr) {}

void ExchangeSignatures::append(int64_t rank, std::vector<int64_t>& signature) const {
  if (routing_) return appendShareSignature(routing_->shareOf(rank), signature);
  const Shape coordinates = from_.mesh.getCoordinatesOf(rank).value();
  const GroupStep group{from_, to_, step_};
  for (const Cut& cut : {group.sent(coordinates), group.received(coordinates)}) {
    appendList(cut.shape(), signature);
    appendList(cut.pieceShape(cut.blocksAt(coordinates)), signature);
    if (group.isLocal()) continue;
    for (const Cut::Side& side : cut.sides()) {
      if (!llvm::all_equal(side.blocks)) appendList(side.blocks, signature);
      signature.push_back(-1);
    }
  }
}

Value buildExchange(nn::Builder& builder, Value local, const Interned& from, const Interned& to,
                    ArrayRef<int64_t> ranks, ArrayRef<Shape> coordinates, Type element) {
  const dist::Step& step = stepBetween(from, to).value();
  if (step.isRouted()) return buildRouted(builder, local, element, routingOf(from, to), ranks);
  if (!local) return nullptr;
  return reshape(buildGroupStep(builder(local), {from, to, step}, coordinates),
                 to.localShape(coordinates[0]));
}

}  // namespace meshwright
