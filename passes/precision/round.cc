// Once derivatives are expanded, rounds what is to be 16 bits wide: weights, the operands of
// products, and what the forward pass leaves for the backward pass. It sees the global program, so
// the same values are rounded in every layout.
#include "dialects/nn/sliding.h"
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/precision/precision.h"

namespace meshwright {
namespace {

bool isF32(Value tensor) { return typeOf(tensor).getElementType().isF32(); }

/// Gradients and results leave the step as they are.
bool computes(OpOperand& use) { return use.getOwner()->getNumResults() > 0; }

Value originOf(Value value) {
  while (onlyRearranges(value.getDefiningOp())) value = value.getDefiningOp()->getOperand(0);
  return value;
}

/// Without attention's masks, which stay as they are.
MutableArrayRef<OpOperand> roundedOperandsOf(Operation* op) {
  auto product = dyn_cast<nn::Contraction>(op);
  return op->getOpOperands().take_front(product ? product.getNumMultiplied()
                                                : op->getNumOperands());
}

class Rounding {
 public:
  Rounding(Block& body, Type precision)
      : ops_(opsOf(body)),
        precision_(precision),
        learned_(valuesFrom(body, llvm::IsaPred<nn::ParameterOp>)),
        fed_(valuesFrom(body, llvm::IsaPred<nn::InputOp>)) {}

  void run() {
    findForwardPass();
    findStatistics();
    for (Operation* op : ops_) {
      if (auto storage = op->getAttrOfType<TypeAttr>(nn::kStorageAttr)) {
        chosen_[op->getResult(0)] = storage.getValue();
      }
      if (auto product = dyn_cast<nn::Contraction>(op)) chooseAround(product);
      if (op->getNumResults() == 1 && !forward_.contains(op->getResult(0))) {
        for (const OpOperand& use : roundedOperandsOf(op)) chooseIfKept(use.get());
      }
    }
    for (auto [value, half] : chosen_) {
      const bool isWeight = value.getDefiningOp<nn::ParameterOp>() != nullptr;
      roundUses(value, half, [&](OpOperand& use) {
        return isWeight ? !isa<nn::GradientOp>(use.getOwner()) || use.getOperandNumber() != 0
                        : computes(use);
      });
    }
  }

 private:
  void findForwardPass() {
    for (Operation* op : llvm::reverse(ops_)) {
      const bool isSink = op->getNumResults() == 0;
      if (isSink ? isa<nn::GradientOp>(op) : !forward_.contains(op->getResult(0))) continue;
      forward_.insert_range(op->getOperands());
      if (!isSink && (isa<nn::Contraction>(op) || beforeProducts_.contains(op->getResult(0)))) {
        beforeProducts_.insert_range(op->getOperands());
      }
    }
  }

  void findStatistics() {
    const auto isSmall = [&](Value v) { return statistics_.contains(v) || !fed_.contains(v); };
    for (Operation* op : ops_) {
      if (isa<nn::ReduceOp>(op) ||
          (!isa<nn::Contraction>(op) && llvm::all_of(op->getOperands(), isSmall))) {
        statistics_.insert_range(op->getResults());
      }
    }
  }

  /// A product of data alone, such as that of positions and frequencies, stays exact.
  void chooseAround(nn::Contraction product) {
    const Type half = halfTypeOf(product, precision_);
    const Value result = product->getResult(0);
    if (!half || !isF32(result) || !product.sumsAnything() || !learned_.contains(result)) return;
    bool hasWeight = false;
    for (OpOperand& use : roundedOperandsOf(product)) {
      hasWeight |= !fed_.contains(use.get());
      const Value origin = originOf(use.get());
      if (learned_.contains(origin) && !origin.getDefiningOp<nn::Source>()) {
        chosen_.try_emplace(origin, half);
      } else if (!origin.getDefiningOp()->hasAttr(nn::kStorageAttr)) {
        // Data may also be what the loss compares with.
        nn::Builder builder(product);
        use.set(rounded(builder(use.get()), half));
      }
    }
    // cuDNN gives the type that it takes.
    const std::optional<nn::Convolution> form = nn::Convolution::of(product);
    if (form && form->computed != nn::Convolution::W && hasWeight && fed_.contains(result)) {
      chosen_.try_emplace(result, half);
    }
  }

  /// Whether float16 could well be too narrow for it, though not for what it leads to.
  bool needsRange(Value value) const {
    auto growing = value.getDefiningOp<nn::Growing>();
    if (growing && growing.growsFast()) return true;
    return llvm::any_of(value.getUses(), [&](OpOperand& use) {
      auto user = dyn_cast<nn::Elementwise>(use.getOwner());
      return user && forward_.contains(user->getResult(0)) &&
             user.isSteepIn(use.getOperandNumber());
    });
  }

  /// What follows the last product is the loss, and stays float32.
  void chooseIfKept(Value read) {
    const Value value = originOf(read);
    if (!beforeProducts_.contains(value) || !learned_.contains(value) ||
        statistics_.contains(value)) {
      return;
    }
    Operation* op = value.getDefiningOp();
    // A kernel makes a mask again from what is compared.
    if (isa<nn::CompareOp>(op)) {
      for (const Value operand : op->getOperands()) chooseIfKept(operand);
    }
    const Type half = halfTypeOf(op, precision_);
    if (half && isF32(value) && !(half.isF16() && needsRange(value))) {
      chosen_.try_emplace(value, half);
    }
  }

  const SmallVector<Operation*> ops_;
  const Type precision_;
  const DenseSet<Value> learned_;  // What depends on a parameter.
  const DenseSet<Value> fed_;      // What depends on an input.
  DenseSet<Value> forward_;
  DenseSet<Value> beforeProducts_;  // Within the forward pass.
  DenseSet<Value> statistics_;      // What depends on the inputs only through reductions.
  llvm::MapVector<Value, Type> chosen_;
};

}  // namespace

LogicalResult roundValues(ModuleOp module) {
  Block* body = modelBody(module);
  const FailureOr<Type> precision = precisionOf(module);
  if (!body || failed(precision)) return failure();
  if (llvm::none_of(*body, [&](Operation& op) { return halfTypeOf(&op, *precision); })) {
    return success();
  }
  Rounding(*body, *precision).run();
  deferWidening(*body);
  return success();
}

}  // namespace meshwright
