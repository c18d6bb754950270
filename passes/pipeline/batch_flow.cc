#include "passes/pipeline/batch_flow.h"

#include <numeric>

#include "passes/sharding/factor_split.h"

namespace meshwright {
namespace {

using dist::Sharding;

constexpr StringLiteral kRemedy = R"(; use loss: "exact", in which the op sees the whole batch)";

bool isCut(const Sharding& sharding) { return !sharding.splitAxes().empty(); }

/// An op with no rule of its own keeps its leading dimensions apart.
nn::FactorRule rowRuleOf(Operation* op) {
  if (auto shardable = dyn_cast<nn::Shardable>(op)) return shardable.getFactorRule();
  auto composite = dyn_cast<nn::Composite>(op);
  return composite ? composite.getOuterRule() : nn::FactorRule::leading(op);
}

OpSharding choiceUnder(const FactorSplit& split, Operation* op) {
  OpSharding choice{{}, split.shardingOf(op->getNumOperands(), shapeOf(op->getResult(0)))};
  for (auto [position, operand] : llvm::enumerate(op->getOperands())) {
    choice.operands.push_back(split.shardingOf(position, shapeOf(operand)));
  }
  return choice;
}

/// Whether the op finds rows by their numbers, which count through the whole batch.
bool indexesRows(Operation* op, const OpSharding& choice) {
  auto lookup = dyn_cast<nn::Lookup>(op);
  if (!lookup) return false;
  const size_t position = llvm::find(op->getOperands(), lookup.getIndexed()) - op->operand_begin();
  const Sharding& indexed =
      position < op->getNumOperands() ? choice.operands[position] : choice.result;
  return !indexed.dims[lookup.getIndexedDim()].empty();
}

/// Whether a constant holds the same for each of `rows` samples, as an exporter's folded mask does.
bool repeatsPerRow(nn::ConstantOp constant, const MicroCut& cut, int64_t rows) {
  auto values = dyn_cast<DenseElementsAttr>(constant.getValue());
  if (!values || values.isSplat()) return values != nullptr;
  const int64_t span = elementsIn(shapeOf(constant).drop_front(cut.dim)) / cut.outer;
  const int64_t row = span / std::gcd(span, rows);
  const auto elements = values.getValues<Attribute>();
  return llvm::all_of(llvm::seq(values.getNumElements()), [&](int64_t index) {
    return index % span < row || elements[index] == elements[index - row];
  });
}

}  // namespace

InFlightDiagnostic refuseOwnLoss(Operation* op) {
  InFlightDiagnostic error = emitError(op->getLoc());
  error << "a micro-batch cannot have a loss of its own, because " << op->getName().getStringRef()
        << " ";
  return error;
}

FailureOr<BatchFlow> BatchFlow::of(Block& body, int64_t count) {
  const FailureOr<SmallVector<nn::InputOp>> inputs = batchInputs(body, count);
  if (failed(inputs)) return failure();
  BatchFlow flow(microBatchMesh(body.getParentOp()->getContext(), count));
  for (nn::InputOp input : *inputs) flow.inputs_[input] = cutByRows(input, flow.mesh_);
  flow.batch_ = cutByRows(inputs->front()->getResult(0), flow.mesh_).dims[0][0];
  // An input that turns out to have rows may have been read already, so that starts it again.
  for (size_t known = 0; known != flow.inputs_.size();) {
    known = flow.inputs_.size();
    flow.cuts_ = flow.inputs_;
    flow.varying_.clear();
    flow.varying_.insert_range(llvm::make_first_range(flow.inputs_));
    flow.demanded_.clear();
    for (Operation& op : body) {
      if (failed(flow.follow(&op))) return failure();
      if (known != flow.inputs_.size()) break;
    }
  }
  return flow;
}

SmallVector<MicroRun> BatchFlow::runs() const {
  const int64_t longer = llvm::count(batch_.blocks, batch_.blocks.front());
  SmallVector<MicroRun> runs{{0, longer}};
  if (longer < std::ssize(batch_.blocks)) {
    runs.push_back({longer, std::ssize(batch_.blocks) - longer});
  }
  return runs;
}

Sharding BatchFlow::shardingOf(Value value) const {
  return hasRows(value) ? cuts_.at(value) : Sharding::replicated(mesh_, shapeOf(value));
}

const OpSharding* BatchFlow::choiceFor(Operation* op) const {
  const auto found = choices_.find(op);
  return found == choices_.end() ? nullptr : &found->second;
}

LogicalResult BatchFlow::follow(Operation* op) {
  if (op->getNumResults() == 0) return success();
  if (llvm::any_of(op->getOperands(), [&](Value operand) { return varies(operand); })) {
    varying_.insert_range(op->getResults());
  }
  if (auto request = dyn_cast<nn::Derivative>(op)) {
    followDerivative(request);
    return success();
  }
  if (llvm::none_of(op->getOperands(), [&](Value each) { return hasRows(each); })) return success();

  const nn::FactorRule rule = rowRuleOf(op);
  FactorSplit split(rule, mesh_);
  for (auto [position, operand] : llvm::enumerate(op->getOperands())) {
    split.adopt(position, shardingOf(operand));
  }
  const OpSharding choice = choiceUnder(split, op);
  if (indexesRows(op, choice)) {
    return refuseOwnLoss(op) << "picks samples by their place in the batch" << kRemedy;
  }
  for (auto [operand, needed] : llvm::zip_equal(op->getOperands(), choice.operands)) {
    if (failed(demand(operand, needed, op))) return failure();
  }
  if (isCut(choice.result)) cuts_[op->getResult(0)] = choice.result;
  if (!split.reducedAxes().empty()) reducing_.insert(op);
  choices_[op] = choice;
  return success();
}

void BatchFlow::followDerivative(nn::Derivative request) {
  const bool isGradient = isa<nn::GradOp>(request);
  for (auto [position, result] : llvm::enumerate(request->getResults())) {
    const Value like = isGradient ? request.getVariables()[position] : request.getTarget();
    if (!hasRows(like)) continue;
    Sharding sharding = Sharding::replicated(mesh_, shapeOf(result));
    for (auto [own, other] : llvm::zip(sharding.dims, cuts_.at(like).dims)) own = other;
    cuts_[result] = sharding;
  }
}

std::optional<OpSharding> BatchFlow::remaking(Operation* op, const Sharding& needed) const {
  if (isa<nn::Source, nn::Derivative>(op) || choiceFor(op)) return std::nullopt;
  const nn::FactorRule rule = rowRuleOf(op);
  FactorSplit split(rule, mesh_);
  split.adopt(op->getNumOperands(), needed);
  OpSharding choice = choiceUnder(split, op);
  if (choice.result != needed || indexesRows(op, choice)) return std::nullopt;
  return choice;
}

LogicalResult BatchFlow::demand(Value value, const Sharding& needed, Operation* user) {
  if (shardingOf(value) == needed || !demanded_.insert({value, needed.attr()}).second) {
    return success();
  }
  Operation* op = value.getDefiningOp();
  if (!hasRows(value)) {
    if (isa<nn::InputOp>(op)) {
      inputs_.try_emplace(value, needed);
      return success();
    }
    if (const std::optional<OpSharding> choice = remaking(op, needed)) {
      return success(
          llvm::all_of(llvm::zip_equal(op->getOperands(), choice->operands), [&](auto each) {
            return succeeded(demand(std::get<0>(each), std::get<1>(each), user));
          }));
    }
    auto constant = dyn_cast<nn::ConstantOp>(op);
    if (isa<nn::IotaOp>(op) ||
        (constant && !repeatsPerRow(constant, *MicroCut::of(needed), batch_.size))) {
      return refuseOwnLoss(user) << "reads numbers that were made for each of the batch's "
                                 << batch_.size << " rows" << kRemedy;
    }
    if (!varies(value)) return success();
  }
  return refuseOwnLoss(user) << "mixes the samples of " << listText(shapeOf(value))
                             << " in a way that holds only for a batch of " << batch_.size
                             << kRemedy;
}

}  // namespace meshwright
