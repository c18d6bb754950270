// Turns nn.random and nn.dropout into functions of the seed, the step and the position.
#include "dialects/nn/random.h"
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/random/seed.h"
#include "runtime/program/random.h"

namespace meshwright {
namespace {

using nn::Tensor;

/// The key in step 0 for each of `draws`. Those that name no stream are numbered in order.
Shape firstKeys(ArrayRef<Operation*> draws, int64_t seed) {
  Shape keys;
  int64_t shared = 0;
  int64_t perRank = 0;
  for (Operation* op : draws) {
    std::string stream;
    if (auto name = op->getAttrOfType<StringAttr>("stream")) {
      stream = name.str();
    } else {
      stream = op->hasAttr(nn::kPerRankAttr) ? "#local" + std::to_string(perRank++)
                                             : "#" + std::to_string(shared++);
    }
    keys.push_back(static_cast<int64_t>(streamKey(seed, stream)));
  }
  return keys;
}

/// The number of training steps before this one.
Tensor countSteps(Block& body, nn::Builder& builder) {
  const StringRef name = kRandomStepName;
  builder.setInsertionPointToStart(&body);
  const Tensor step =
      builder.make<nn::OptimizerStateOp>(RankedTensorType::get({}, builder.getI64Type()), name);
  builder.create<nn::AssignOp>(step, step + 1);
  return step;
}

LogicalResult checkNameIsFree(Block& body) {
  const StringRef name = kRandomStepName;
  for (auto source : body.getOps<nn::Source>()) {
    if (isa<nn::InputOp>(source) || source.getLabel() != name) continue;
    return source.emitOpError() << "has the name \"" << name
                                << "\", which the random numbers' state needs; rename it";
  }
  return success();
}

Tensor numbers(nn::Distribution distribution, RankedTensorType type, Tensor key) {
  nn::Builder& builder = key.builder();
  const Tensor bits = builder.make<nn::RandomBitsOp>(type.clone(builder.getI64Type()), key.value());
  return builder.make<nn::SampleOp>(type, distribution, bits.value());
}

/// Only the mask is kept for the backward pass. In evaluation all of this folds away.
Tensor dropout(Tensor x, double rate, Tensor key) {
  // Not `x` itself: a derivative may be asked for with respect to only one of the two.
  if (rate == 0) return x * 1;
  nn::Builder& builder = x.builder();
  const Tensor uniform =
      numbers(nn::Distribution::Uniform, x.type().clone(builder.getF32Type()), key);
  const Tensor isTraining =
      builder.make<nn::IsTrainingOp>(RankedTensorType::get({}, builder.getI1Type()));
  const Tensor kept = select(broadcastTo(isTraining, x.shape()), uniform >= rate, 1);
  const Tensor scale = builder.fill(x.type().clone(Shape()), rate < 1 ? 1 / (1 - rate) : 0);
  return select(kept, x * broadcastTo(select(isTraining, scale, 1), x.shape()), 0);
}

}  // namespace

FailureOr<int64_t> seedOf(ModuleOp module) {
  const Attribute seed = module->getAttr(nn::kSeedAttr);
  if (!seed) return 0;
  if (auto integer = dyn_cast<IntegerAttr>(seed);
      integer && integer.getType().isSignlessInteger(64)) {
    return integer.getInt();
  }
  return emitError(module.getLoc())
         << nn::kSeedAttr << " is " << seed << "; give a 64-bit integer, such as 7";
}

LogicalResult expandRandom(ModuleOp module) {
  Block* body = modelBody(module);
  const FailureOr<int64_t> seed = seedOf(module);
  if (!body || failed(seed)) return failure();
  SmallVector<Operation*> draws = opsOf(*body);
  llvm::erase_if(draws, [](Operation* op) { return !isa<nn::RandomOp, nn::DropoutOp>(op); });
  // Steps are counted for nn.is_training too: only a step that changes state has an evaluation.
  const bool lacksEvaluation =
      llvm::any_of(*body, llvm::IsaPred<nn::IsTrainingOp>) &&
      llvm::none_of(*body, llvm::IsaPred<nn::AssignOp, nn::OptimizerStateOp>);
  if (draws.empty() && !lacksEvaluation) return success();
  if (failed(checkNameIsFree(*body))) return failure();

  nn::Builder builder(body->getParentOp()->getLoc(), module.getContext());
  const Tensor step = countSteps(*body, builder);
  if (draws.empty()) return success();
  // The keys are data, so that the kernels of equal layers are equal.
  const Tensor first = builder.constant(builder.getI64TensorAttr(firstKeys(draws, *seed)));
  const Tensor keys = first + broadcast(step, first.shape(), {});
  for (auto [index, op] : llvm::enumerate(draws)) {
    builder.setInsertionPoint(op);
    builder.setLoc(op->getLoc());
    const Tensor key = reshape(sliceDim(keys, 0, static_cast<int64_t>(index), 1), {});
    Tensor result;
    if (auto random = dyn_cast<nn::RandomOp>(op)) {
      result = numbers(random.getDistribution(), random.getType(), key);
    } else {
      result = dropout(builder(op->getOperand(0)),
                       cast<nn::DropoutOp>(op).getRate().convertToDouble(), key);
    }
    op->getResult(0).replaceAllUsesWith(result);
    op->erase();
  }
  return success();
}

}  // namespace meshwright
