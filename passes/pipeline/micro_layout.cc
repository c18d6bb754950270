#include "passes/pipeline/micro_layout.h"

#include "passes/model.h"
#include "passes/partition/rank_classes.h"
#include "passes/sharding/factor_split.h"
#include "passes/sharding/op_sharding.h"
#include "passes/sharding/propagation.h"

namespace meshwright {
namespace {

constexpr StringLiteral kSpatialAttr = "spatial";
constexpr StringLiteral kReshardAttr = "spatial_reshard";

}  // namespace

void putMarksAside(Block& body, dist::MeshAttr mesh) {
  for (Operation* op : opsOf(body)) {
    if (op->getNumResults() == 0) continue;
    Value value = op->getResult(0);
    const dist::ShardingAttr own = dist::shardingAttrOf(value);
    if (!own) continue;
    if (isa<dist::ShardOp, dist::ReshardOp>(op)) {
      const dist::Spec open{std::vector<std::optional<dist::DimLayout>>(rankOf(value))};
      OpBuilder builder(op);
      Operation* mark = builder.create<dist::ShardOp>(
          op->getLoc(), op->getOperand(0), dist::ShardingAttr::get(op->getContext(), mesh, open));
      if (isa<dist::ReshardOp>(op)) mark->setAttr(kReshardAttr, builder.getUnitAttr());
      op->replaceAllUsesWith(mark);
      std::exchange(op, mark)->erase();
    }
    op->removeAttr(dist::kShardingAttr);
    op->setAttr(kSpatialAttr, own);
  }
}

FailureOr<SmallVector<nn::InputOp>> batchInputs(Block& body, int64_t count) {
  SmallVector<nn::InputOp> inputs;
  for (nn::InputOp input : body.getOps<nn::InputOp>()) {
    if (rankOf(input) == 0 || input->use_empty() || shapeOf(input)[0] < count) continue;
    if (inputs.empty() || shapeOf(inputs[0])[0] == shapeOf(input)[0]) inputs.push_back(input);
  }
  for (nn::InputOp unused : body.getOps<nn::InputOp>()) {
    if (inputs.empty() && rankOf(unused) > 0 && shapeOf(unused)[0] >= count)
      inputs.push_back(unused);
  }
  if (!inputs.empty()) return inputs;
  auto all = body.getOps<nn::InputOp>();
  // The step may not need its batch at all.
  for (nn::InputOp input : all) {
    if (rankOf(input) > 0 && shapeOf(input)[0] >= count) return SmallVector<nn::InputOp>{input};
  }
  InFlightDiagnostic error =
      emitError(all.empty() ? body.getParentOp()->getLoc() : (*all.begin()).getLoc());
  error << "cannot make " << count << " micro-batches: no input has that many rows";
  if (!all.empty())
    error << " ('" << (*all.begin()).getLabel() << "' is " << listText(shapeOf(*all.begin()))
          << ")";
  return error << "; use fewer, or a larger batch";
}

dist::Sharding cutByRows(Value input, dist::MeshAttr mesh) {
  const int64_t count = mesh.getRankCount();
  const int64_t rows = shapeOf(input)[0];
  dist::Blocks blocks(count, rows / count);
  std::fill_n(blocks.begin(), rows % count, (rows / count) + 1);
  dist::Sharding sharding = dist::Sharding::replicated(mesh, shapeOf(input));
  sharding.dims[0] = {{rows, {0}, blocks}};
  return sharding;
}

SpatialMark SpatialMark::takeFrom(Operation* op) {
  const bool isReshard = op->removeAttr(kReshardAttr) != nullptr;
  return {cast_if_present<dist::ShardingAttr>(op->removeAttr(kSpatialAttr)), isReshard};
}

FailureOr<SmallVector<MicroRun>> propagateMicroBatches(Block& body, int64_t count) {
  const FailureOr<SmallVector<nn::InputOp>> inputs = batchInputs(body, count);
  if (failed(inputs)) return failure();
  const dist::MeshAttr mesh = microBatchMesh(body.getParentOp()->getContext(), count);
  putMarksAside(body, mesh);
  for (nn::Source state : body.getOps<nn::Source>()) {
    const Value value = state->getResult(0);
    if (!isa<nn::InputOp>(state))
      dist::setSharding(value, dist::Sharding::replicated(mesh, shapeOf(value)).attr());
  }
  for (nn::InputOp input : *inputs) dist::setSharding(input, cutByRows(input, mesh).attr());
  copyCheapValuesPerUse(body);
  Propagation(body, mesh).run({});

  SmallVector<MicroRun> runs;
  for (const Shape& alike : classifyRanks(body, count)) {
    for (auto [position, number] : llvm::enumerate(alike)) {
      if (position == 0 || alike[position - 1] + 1 != number) runs.push_back({number, 0});
      ++runs.back().count;
    }
  }
  llvm::sort(runs, [](MicroRun a, MicroRun b) { return a.first < b.first; });
  return runs;
}

nn::Tensor combined(nn::Reduction kind, nn::Tensor a, nn::Tensor b) {
  if (kind == nn::Reduction::Max) return nn::apply<nn::MaximumOp>(a, b);
  if (kind == nn::Reduction::Min) return nn::apply<nn::MinimumOp>(a, b);
  return kind == nn::Reduction::Prod ? a * b : a + b;
}

std::optional<MicroCut> MicroCut::of(const dist::Sharding& sharding) {
  for (auto [dim, layout] : llvm::enumerate(sharding.dims)) {
    if (layout.empty()) continue;
    MicroCut cut{static_cast<int64_t>(dim)};
    for (const dist::Factor& factor : layout) {
      if (factor.axes.empty()) {
        (cut.factor.axes.empty() ? cut.outer : cut.inner) *= factor.size;
      } else {
        cut.factor = factor;
      }
    }
    return cut;
  }
  return std::nullopt;
}

int64_t MicroCut::startOf(MicroRun run) const {
  return sumOf(ArrayRef(factor.blocks).take_front(run.first));
}

Shape MicroCut::spelledOut(ArrayRef<int64_t> shape, ArrayRef<int64_t> middle) const {
  Shape spelled(shape.take_front(dim));
  spelled.push_back(outer);
  llvm::append_range(spelled, middle);
  spelled.push_back(inner);
  llvm::append_range(spelled, shape.drop_front(dim + 1));
  return spelled;
}

}  // namespace meshwright
