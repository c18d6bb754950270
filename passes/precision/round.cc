// Once derivatives are expanded, rounds what is to be 16 bits wide: weights, the operands of
// products, and what the forward pass leaves for the backward pass. It sees the global program, so
// the same values are rounded in every layout.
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

bool sumsAnything(Operation* product) {
  auto dot = dyn_cast<nn::DotOp>(product);
  if (!dot) return true;
  const std::array<StringRef, 3> terms = dot.getTerms();
  return llvm::any_of(llvm::enumerate(terms[0]), [&](auto letter) {
    return !terms[2].contains(letter.value()) && shapeOf(dot.getLhs())[letter.index()] > 1;
  });
}

/// Without attention's masks, which stay as they are.
MutableArrayRef<OpOperand> roundedOperandsOf(Operation* op) {
  const MutableArrayRef<OpOperand> all = op->getOpOperands();
  if (auto grad = dyn_cast<nn::TiledAttentionGradOp>(op))
    return all.drop_back(grad.getMasks().size());
  return isa<nn::TiledAttentionOp>(op) ? all.take_front(3) : all;
}

bool dividesByTensor(Operation* op) { return isa<nn::DivOp>(op) && !nn::fillOf(op->getOperand(1)); }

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
      if (isProduct(op)) chooseAround(op);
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
      if (!isSink && (isProduct(op) || beforeProducts_.contains(op->getResult(0)))) {
        beforeProducts_.insert_range(op->getOperands());
      }
    }
  }

  void findStatistics() {
    const auto isSmall = [&](Value v) { return statistics_.contains(v) || !fed_.contains(v); };
    for (Operation* op : ops_) {
      if (isa<nn::ReduceOp>(op) || (!isProduct(op) && llvm::all_of(op->getOperands(), isSmall))) {
        statistics_.insert_range(op->getResults());
      }
    }
  }

  /// A product of data alone, such as that of positions and frequencies, stays exact.
  void chooseAround(Operation* product) {
    const Type half = halfTypeOf(product, precision_);
    const Value result = product->getResult(0);
    if (!half || !isF32(result) || !sumsAnything(product) || !learned_.contains(result)) return;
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
    if (isa<nn::ConvOp, nn::ConvTransposeOp>(product) && hasWeight && fed_.contains(result)) {
      chosen_.try_emplace(result, half);
    }
  }

  /// Whether float16 could well be too narrow for it, though not for what it leads to.
  bool needsRange(Value value) const {
    Operation* op = value.getDefiningOp();
    if (isa<nn::ExpOp, nn::Expm1Op, nn::PowOp, nn::RsqrtOp, nn::CumsumOp>(op) ||
        dividesByTensor(op) || (isa<nn::MulOp>(op) && llvm::all_equal(op->getOperands()))) {
      return true;
    }
    return llvm::any_of(value.getUses(), [&](OpOperand& use) {
      Operation* user = use.getOwner();
      return computes(use) && forward_.contains(user->getResult(0)) &&
             (isa<nn::LogOp, nn::Log1pOp, nn::SqrtOp, nn::RsqrtOp, nn::PowOp>(user) ||
              (isa<nn::DivOp>(user) && use.getOperandNumber() == 1));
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
