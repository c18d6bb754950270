// Writes a model in float32, and notes which of its parameters and ops are of a 16-bit type. What
// is differentiated is then exact, and so weights' gradients are.
#include "passes/locations.h"
#include "passes/model.h"
#include "passes/passes.h"
#include "passes/precision/precision.h"

namespace meshwright {
namespace {

Type elementOf(Value tensor) { return typeOf(tensor).getElementType(); }

DenseElementsAttr widened(DenseElementsAttr numbers) {
  return numbers.mapValues(Float32Type::get(numbers.getContext()), [](APFloat number) {
    bool losesInfo = false;
    number.convert(APFloat::IEEEsingle(), APFloat::rmNearestTiesToEven, &losesInfo);
    return number.bitcastToAPInt();
  });
}

bool isAssigned(Value state) {
  return llvm::any_of(state.getUses(), [](OpOperand& use) {
    return isa<nn::AssignOp>(use.getOwner()) && use.getOperandNumber() == 0;
  });
}

class Widening {
 public:
  Widening(Block& body, Type precision)
      : body_(body),
        precision_(precision),
        wide_(Float32Type::get(body.getParentOp()->getContext())),
        learned_(valuesFrom(body, llvm::IsaPred<nn::ParameterOp>)),
        fed_(valuesFrom(body, llvm::IsaPred<nn::InputOp>)) {}

  void run() {
    for (Operation& op : body_) noteOwnType(op);
    for (Operation* op : opsOf(body_)) {
      if (isa<nn::Source>(op)) {
        widenSource(op);
      } else if (isa<nn::OutputOp, nn::AssignOp>(op)) {
        restoreType(op);
      } else if (auto conversion = dyn_cast<nn::ConvertOp>(op); conversion && own_.contains(op)) {
        widenConversion(conversion);
      } else {
        widenResults(op);
      }
    }
    roundLongLivedValues();
  }

 private:
  void noteOwnType(Operation& op) {
    for (const Value tensor : llvm::concat<Value>(llvm::to_vector_of<Value>(op.getResults()),
                                                  llvm::to_vector(op.getOperands()))) {
      if (nn::isHalf(tensor)) own_.try_emplace(&op, elementOf(tensor));
    }
    if (!precision_ && own_.contains(&op)) {
      op.setLoc(withFact(op.getLoc(), kPrecisionFact, TypeAttr::get(own_.at(&op))));
    }
  }

  void widenResults(Operation* op) {
    if (auto fill = dyn_cast<nn::FillOp>(op); fill && nn::isHalf(fill.getResult())) {
      fill.setValueAttr(nn::scalarAttr(wide_, nn::fillOf(fill).value()));
      fill->removeAttr(nn::kExactAttr);
    }
    for (Value result : op->getResults()) {
      if (!nn::isHalf(result)) continue;
      result.setType(typeOf(result).clone(wide_));
      for (const StringRef name : {"value", "init"}) {
        if (auto numbers = op->getAttrOfType<DenseFPElementsAttr>(name)) {
          op->setAttr(name, widened(numbers));
        }
      }
    }
  }

  void widenSource(Operation* op) {
    Value source = op->getResult(0);
    const bool isWeight = isa<nn::ParameterOp>(op) && !isAssigned(source);
    if (isWeight || (precision_ && !isa<nn::InputOp>(op))) widenResults(op);
    if (const Type half = halfTypeOf(op, precision_); half && isWeight) {
      op->setAttr(nn::kStorageAttr, TypeAttr::get(half));
    }
    if (!nn::isHalf(source)) return;
    nn::Builder builder(op);
    builder.setInsertionPointAfter(op);
    const Value wide = convert(builder(source), wide_);
    source.replaceUsesWithIf(wide, [&](OpOperand& use) {
      return use.getOwner() != wide.getDefiningOp() &&
             !(isa<nn::AssignOp>(use.getOwner()) && use.getOperandNumber() == 0);
    });
  }

  void restoreType(Operation* sink) {
    if (!own_.contains(sink)) return;
    OpOperand& use = sink->getOpOperands().back();
    nn::Builder builder(use.get().getLoc(), sink);
    const Type type = isa<nn::AssignOp>(sink) ? elementOf(sink->getOperand(0)) : own_.at(sink);
    use.set(convert(builder(use.get()), type));
  }

  /// Where the model converts between floats itself, a value and its gradient are rounded. A loss,
  /// a stored weight and a number in a formula are not.
  void widenConversion(nn::ConvertOp op) {
    const bool narrows = nn::isHalf(op.getResult());
    widenResults(op);
    const Type half = halfTypeOf(op, precision_);
    const Value input = op.getInput();
    if (!half || !isa<FloatType>(elementOf(input)) || !isa<FloatType>(elementOf(op)) ||
        nn::fillOf(input))
      return;
    const bool isWeight = learned_.contains(op) && !fed_.contains(op);
    if (narrows ? isWeight && precision_ : isWeight || rankOf(op) == 0) return;
    if (narrows) return roundUses(op, half, [](OpOperand&) { return true; });
    nn::Builder builder(op);
    op.getInputMutable().set(rounded(builder(input), half));
  }

  static void collectReaders(Value value, SetVector<Operation*>& readers) {
    for (Operation* user : value.getUsers()) {
      if (onlyRearranges(user)) {
        collectReaders(user->getResult(0), readers);
      } else if (user->getNumResults() > 0) {
        readers.insert(user);
      }
    }
  }

  /// The sums along skip connections, which stages send and recomputation keeps, and the logits.
  static bool isLongLived(Operation* op, bool precedesProduct) {
    SetVector<Operation*> readers;
    collectReaders(op->getResult(0), readers);
    if (isa<nn::AddOp>(op) && precedesProduct) {
      return readers.size() > 1 && llvm::any_of(readers, llvm::IsaPred<nn::AddOp>);
    }
    return isa<nn::AddOp, nn::DotOp>(op) &&
           llvm::any_of(readers, llvm::IsaPred<nn::CrossEntropyOp>);
  }

  void roundLongLivedValues() {
    DenseSet<Value> beforeProducts;
    const SmallVector<Operation*> ops = opsOf(body_);
    SmallVector<Operation*> chosen;
    for (Operation* op : llvm::reverse(ops)) {
      if (op->getNumResults() != 1) continue;
      const Value result = op->getResult(0);
      const bool precedesProduct = beforeProducts.contains(result);
      if (precedesProduct || isa<nn::Contraction>(op)) {
        beforeProducts.insert_range(op->getOperands());
      }
      if (halfTypeOf(op, precision_) && elementOf(result).isF32() && learned_.contains(result) &&
          fed_.contains(result) && isLongLived(op, precedesProduct)) {
        chosen.push_back(op);
      }
    }
    for (Operation* op : chosen) {
      roundUses(op->getResult(0), halfTypeOf(op, precision_), [](OpOperand&) { return true; });
    }
  }

  Block& body_;
  const Type precision_;
  const Type wide_;
  const DenseSet<Value> learned_;  // What depends on a parameter.
  const DenseSet<Value> fed_;      // What depends on an input.
  DenseMap<Operation*, Type> own_;
};

}  // namespace

LogicalResult applyPrecision(ModuleOp module) {
  Block* body = modelBody(module);
  const FailureOr<Type> precision = precisionOf(module);
  if (!body || failed(precision)) return failure();
  if (!body->getOps<dist::LocalMapOp>().empty()) {
    return emitError(module.getLoc(), "run --expand-local-maps first");
  }
  for (nn::ParameterOp parameter : body->getOps<nn::ParameterOp>()) {
    if (!*precision || !elementOf(parameter).isF64()) continue;
    return emitError(parameter.getLoc())
           << "'" << parameter.getLabel() << "' is float64, which the precision " << *precision
           << " does not change; make the model float32, or leave the precision out";
  }
  Widening(*body, *precision).run();
  return success();
}

}  // namespace meshwright
