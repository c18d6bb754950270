#include "passes/attention/tile.h"

#include "dialects/nn/ops/attention.h"
#include "passes/codegen/target.h"
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/precision/precision.h"
#include "passes/recognize/patterns.h"

namespace meshwright {
namespace {

/// Up to this many multiplications per head, generated loops over all the heads are faster.
constexpr int64_t kLargestUntiledProduct = 256;
/// A GPU's thread keeps its share of 16 rows of sums in registers.
constexpr int64_t kMostCudaFeatures = 128;

/// How many times in a row each value may be differentiated. Forward mode counts twice, since it
/// differentiates a pullback.
DenseMap<Value, int> ordersOf(Block& body) {
  DenseMap<Value, int> orders;
  for (Operation& op : llvm::reverse(body)) {
    int order = 0;
    for (const Value result : op.getResults()) order = std::max(order, orders.lookup(result));
    if (isa<nn::Derivative, nn::MinimizeOp>(op))
      order += isa<nn::GradOp, nn::MinimizeOp>(op) ? 1 : 2;
    if (order == 0) continue;
    for (const Value operand : op.getOperands()) orders[operand] = std::max(orders[operand], order);
  }
  return orders;
}

DenseSet<Value> requestedVariables(Block& body) {
  DenseSet<Value> variables;
  for (nn::Derivative request : body.getOps<nn::Derivative>()) {
    variables.insert_range(request.getVariables());
  }
  return variables;
}

bool suitsInstruction(nn::AttentionOp op, bool forCuda, Type precision) {
  const int64_t queries = shapeOf(op.getQuery()).drop_back().back();
  const int64_t keys = shapeOf(op.getKey()).drop_back().back();
  const int64_t features = std::max(shapeOf(op.getKey()).back(), shapeOf(op.getValue()).back());
  const auto isEmpty = [](Value operand) { return elementsIn(operand) == 0; };
  if (!op.getType().getElementType().isF32() || op->hasAttr(kSplitWithinHeadsAttr) ||
      llvm::any_of(op->getOperands(), isEmpty) || std::max({queries, keys, features}) > INT32_MAX ||
      queries * keys <= kLargestUntiledProduct / features) {
    return false;
  }
  // Tensor cores do not multiply float32 exactly.
  return !forCuda || (halfTypeOf(op, precision) && features <= kMostCudaFeatures);
}

/// With all that only it used, and nothing else: a draw that nobody reads still numbers a stream.
void erase(Operation* op) {
  for (SmallVector<Operation*> dead{op}; !dead.empty();) {
    Operation* next = dead.pop_back_val();
    const SetVector<Value> operands(next->operand_begin(), next->operand_end());
    next->erase();
    for (const Value operand : operands) {
      Operation* source = operand.getDefiningOp();
      if (source->getNumResults() == 1 && source->use_empty() && isPure(source))
        dead.push_back(source);
    }
  }
}

void replace(Operation* op, Value equal) {
  if (const dist::ShardingAttr sharding = dist::shardingAttrOf(op->getResult(0))) {
    equal = OpBuilder(op).create<dist::ShardOp>(op->getLoc(), equal, sharding);
  }
  op->getResult(0).replaceAllUsesWith(equal);
  erase(op);
}

/// A traced model has not been simplified, and repeats the numbers that scale or hide its scores.
void fillInRepeatedNumbers(Block& body) {
  for (nn::BroadcastOp repeat : llvm::to_vector(body.getOps<nn::BroadcastOp>())) {
    auto number = repeat.getInput().getDefiningOp<nn::FillOp>();
    if (!number || dist::shardingAttrOf(number) || repeat.getType().getRank() < 2 ||
        !llvm::all_of(repeat->getUsers(), llvm::IsaPred<nn::MulOp, nn::DivOp, nn::SelectOp>)) {
      continue;
    }
    Value filled = OpBuilder(repeat).clone(*number)->getResult(0);
    filled.setType(repeat.getType());
    replace(repeat, filled);
  }
}

}  // namespace

LogicalResult findAttention(ModuleOp module) {
  Block* body = modelBody(module);
  if (!body) return failure();
  // A match could look through a derivative's variable, or lose a split that the model asks for.
  const auto isInTheWay = [](Operation& op) {
    if (auto request = dyn_cast<nn::Derivative>(op)) {
      return llvm::any_of(request.getVariables(),
                          [](Value each) { return !each.getDefiningOp<nn::Source>(); });
    }
    return isa<nn::DotOp, nn::SoftmaxOp, nn::DropoutOp>(op) &&
           dist::shardingAttrOf(op.getResult(0));
  };
  if (llvm::any_of(*body, isInTheWay)) return success();
  if (!body->getOps<nn::SoftmaxOp>().empty()) fillInRepeatedNumbers(*body);
  for (const nn::DotOp product : llvm::to_vector(body->getOps<nn::DotOp>())) {
    nn::Builder builder(product);
    if (const Value whole = nn::recognizeAttentionInAnyForm(product, builder)) {
      replace(product, whole);
    }
  }
  for (const nn::AttentionOp op : llvm::to_vector(body->getOps<nn::AttentionOp>())) {
    nn::Builder builder(op);
    if (const Value unmasked = nn::recognizeAttentionMask(op, builder)) replace(op, unmasked);
  }
  return success();
}

LogicalResult tileAttention(ModuleOp module) {
  Block* body = modelBody(module);
  const FailureOr<Type> precision = precisionOf(module);
  if (!body || failed(precision)) return failure();
  const auto ops = llvm::to_vector(body->getOps<nn::AttentionOp>());
  if (ops.empty()) return success();
  const DenseMap<Value, int> orders = ordersOf(*body);
  const DenseSet<Value> needy = valuesWithGradients(*body, requestedVariables(*body));
  const auto chosen = llvm::filter_to_vector(ops, [&](nn::AttentionOp op) {
    const int order = orders.lookup(op.getResult());
    const bool hasLearnedMask = op.getMask() && needy.contains(op.getMask());
    return order <= (hasLearnedMask ? 0 : 1) && suitsInstruction(op, isForCuda(module), *precision);
  });
  for (nn::AttentionOp op : chosen) {
    nn::Builder builder(op);
    replace(op, nn::Attention::of(op).build<nn::TiledAttentionOp>(builder, op.getType()));
  }
  return success();
}

}  // namespace meshwright
