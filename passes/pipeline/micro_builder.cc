#include "passes/pipeline/micro_builder.h"

#include <numeric>

#include "passes/locations.h"
#include "passes/model.h"
#include "passes/partition/rank_piece.h"
#include "passes/sharding/factor_split.h"

namespace meshwright {
namespace {

using dist::Sharding;
using nn::Tensor;

Tensor indexIn(nn::Builder& builder, MicroRun run) {
  return builder.make<dist::MicroIndexOp>(RankedTensorType::get({}, builder.getI64Type()),
                                          run.first, run.count);
}

class MicroPiece final : public RankPiece {
 public:
  MicroPiece(nn::Builder& builder, Operation* op, SmallVector<Sharding> shardings,
             SmallVector<Tensor> operands, MicroRun run, const Shape& coordinates,
             FetchedParts& none)
      : RankPiece(builder, op, std::move(shardings), std::move(operands), coordinates, none),
        builder_(builder),
        run_(run) {}

 private:
  Tensor startOfBlock(const dist::Factor& factor) override {
    const auto length = static_cast<double>(factor.blocks[run_.first]);
    return (indexIn(builder_, run_) * length) +
           static_cast<double>(MicroCut{.factor = factor}.startOf(run_));
  }

  nn::Builder& builder_;
  MicroRun run_;
};

/// `sharding`, for a tensor whose dimension `dim` has another size.
dist::ShardingAttr resized(dist::ShardingAttr sharding, int64_t dim) {
  dist::Spec spec = sharding.getSpec();
  if (dim < std::ssize(spec.dims) && spec.dims[dim] && !spec.dims[dim]->empty()) {
    const dist::Axes axes = dist::axesOf(*spec.dims[dim]);
    spec.dims[dim] =
        axes.empty() ? dist::DimLayout() : dist::DimLayout{{dist::Spec::kWholeSize, axes}};
  }
  return dist::ShardingAttr::get(sharding.getContext(), sharding.getMesh(), spec);
}

}  // namespace

MicroBuilder::MicroBuilder(Block& body, SmallVector<MicroRun> runs)
    : ops_(opsOf(body)), builder_(body.getTerminator()), runs_(std::move(runs)) {
  ops_.pop_back();
}

Tensor MicroBuilder::restoreMark(Operation* copy, const std::optional<MicroCut>& cut) {
  SpatialMark mark = SpatialMark::takeFrom(copy);
  copy->removeAttr(dist::kShardingAttr);
  if (copy->getNumResults() == 0) return {};
  if (mark.sharding && cut) mark.sharding = resized(mark.sharding, cut->dim);
  if (mark.isReshard) {
    const Tensor reshard = builder_.make<dist::ReshardOp>(copy->getOperand(0), mark.sharding);
    copy->erase();
    return reshard;
  }
  if (mark.sharding) dist::setSharding(copy->getResult(0), mark.sharding);
  return builder_(copy->getResult(0));
}

Tensor MicroBuilder::copyOf(Operation* op, ArrayRef<Tensor> operands, ArrayRef<int64_t> shape,
                            const std::optional<MicroCut>& cut) {
  Operation* copy = builder_.clone(*op);
  copy->setOperands(llvm::to_vector_of<Value>(operands));
  for (Value result : copy->getResults()) result.setType(typeOf(result).clone(shape));
  return restoreMark(copy, cut);
}

void MicroBuilder::splitRowsWithinMicroBatches(Tensor input, const Sharding& micro) {
  const dist::ShardingAttr own = dist::shardingAttrOf(input);
  const std::optional<MicroCut> cut = MicroCut::of(micro);
  if (!own || !cut || dist::shardingOf(input).dims[cut->dim].empty()) return;
  rowMarks_[input] = resized(own, cut->dim);
  dist::Spec spec = own.getSpec();
  dist::DimLayout& layout = *spec.dims[cut->dim];
  const int64_t count = std::ssize(cut->factor.blocks);
  const dist::DimLayout strided{{count}, {cut->factor.blocks[0], dist::axesOf(layout)}};
  const bool isPlain = runs_.size() == 1 && cut->outer == 1 && cut->inner == 1;
  layout = isPlain ? strided : dist::DimLayout();
  dist::setSharding(input, dist::ShardingAttr::get(own.getContext(), own.getMesh(), spec));
}

MicroBuilder::Parts MicroBuilder::build(Operation* op, const OpSharding& choice,
                                        ArrayRef<Parts> operands) {
  Parts parts;
  for (auto [position, run] : llvm::enumerate(runs_)) {
    Parts own = llvm::map_to_vector(operands, [&](const Parts& each) { return each[position]; });
    const Shape coordinates{run.first};
    const Shape shape = choice.result.localShape(coordinates);
    if (elementsIn(shape) == 0) {
      parts.push_back(builder_.fill(typeOf(op->getResult(0)).clone(shape), 0));
    } else if (isa<nn::Positional>(op)) {
      parts.push_back(buildPositional(op, choice, std::move(own), run));
    } else {
      parts.push_back(copyOf(op, own, shape, MicroCut::of(choice.result)));
    }
  }
  return parts;
}

Tensor MicroBuilder::buildPositional(Operation* op, const OpSharding& choice, Parts operands,
                                     MicroRun run) {
  SmallVector<Sharding> shardings = choice.operands;
  shardings.push_back(choice.result);
  const Shape coordinates{run.first};
  FetchedParts none;
  MicroPiece piece(builder_, op, std::move(shardings), std::move(operands), run, coordinates, none);
  return cast<nn::Positional>(op).buildPiece(piece);
}

Tensor MicroBuilder::assemble(const Made& made) {
  const std::optional<MicroCut> cut = MicroCut::of(made.sharding);
  Parts ofRuns;
  for (auto [part, run] : llvm::zip_equal(made.parts, runs_)) {
    if (!cut) {
      ofRuns.push_back(builder_.make<dist::MicroReduceOp>(
          part.type(), part.value(), made.sharding.reduction, run.first, run.count));
      continue;
    }
    const int64_t length = cut->factor.blocks[run.first];
    const Tensor rows = reshape(part, cut->spelledOut(part.shape(), length));
    const Tensor stack = builder_.make<dist::MicroStackOp>(
        rows.type().clone(nn::joined(run.count, rows.shape())), rows.value(), run.first, run.count);
    Shape order = range(1, stack.rank());
    order.insert(order.begin() + cut->dim + 1, 0);
    ofRuns.push_back(
        reshape(transpose(stack, order), cut->spelledOut(part.shape(), run.count * length)));
  }
  if (cut)
    return reshape(ofRuns.size() == 1 ? ofRuns[0] : concat(ofRuns, cut->dim + 1),
                   made.sharding.shape);
  return std::accumulate(ofRuns.begin() + 1, ofRuns.end(), ofRuns[0], [&](Tensor a, Tensor b) {
    return combined(made.sharding.reduction, a, b);
  });
}

MicroBuilder::Parts MicroBuilder::take(Tensor all, const Sharding& needed) {
  // Each stage takes its own, so that none has to be sent.
  Parts& parts = taken_[{all, needed.attr(), factOf(builder_.getLoc(), kMeshFact)}];
  if (!parts.empty()) return parts;
  parts = llvm::map_to_vector(runs_, [&](MicroRun run) { return takeFor(all, needed, run); });
  return parts;
}

Tensor MicroBuilder::takeFor(Tensor all, const Sharding& needed, MicroRun run) {
  const std::optional<MicroCut> cut = MicroCut::of(needed);
  if (!cut) {
    const Tensor isFirst = equal(indexIn(builder_, run), static_cast<double>(-run.first));
    return select(broadcastTo(isFirst, all.shape()), all,
                  builder_.fill(all.shape(), nn::identityOf(needed.reduction, all.elementType())));
  }
  const Shape shape = needed.localShape(run.first);
  const int64_t length = cut->factor.blocks[run.first];
  if (elementsIn(shape) == 0) return builder_.fill(all.type().clone(shape), 0);
  Tensor rows = reshape(all, cut->spelledOut(all.shape(), cut->factor.size));
  if (runs_.size() > 1) rows = sliceDim(rows, cut->dim + 1, cut->startOf(run), run.count * length);
  rows = reshape(rows, cut->spelledOut(all.shape(), {run.count, length}));
  const Tensor part = reshape(
      builder_.make<dist::MicroTakeOp>(all.type().clone(cut->spelledOut(all.shape(), length)),
                                       rows.value(), cut->dim + 1, run.first, run.count),
      shape);
  const dist::ShardingAttr mark = rowMarks_.lookup(all);
  if (!mark) return part;
  auto stage = dyn_cast_if_present<dist::MeshAttr>(factOf(builder_.getLoc(), kMeshFact));
  const dist::ShardingAttr placed =
      !stage || stage == mark.getMesh() ? mark : onMesh(Sharding::from(mark, shape), stage).attr();
  return builder_.make<dist::ShardOp>(part.value(), placed);
}

}  // namespace meshwright
