#include "passes/precision/precision.h"

#include "passes/locations.h"

namespace meshwright {

Type precisionNamed(MLIRContext* context, StringRef name) {
  if (name == "bf16") return BFloat16Type::get(context);
  if (name == "f16") return Float16Type::get(context);
  return name == "f32" ? Float32Type::get(context) : Type();
}

FailureOr<Type> precisionOf(ModuleOp module) {
  const Attribute given = module->getAttr(nn::kPrecisionAttr);
  if (!given) return Type();
  Type type;
  if (auto typed = dyn_cast<TypeAttr>(given)) type = typed.getValue();
  if (auto name = dyn_cast<StringAttr>(given)) type = precisionNamed(module.getContext(), name);
  if (type && (nn::isHalf(type) || type.isF32())) return type;
  return emitError(module.getLoc()) << nn::kPrecisionAttr << " is " << given
                                    << "; give bf16, f16 or f32, or remove it to keep the model's "
                                    << "own types";
}

Type halfTypeOf(Operation* op, Type precision) {
  if (precision) return nn::isHalf(precision) ? precision : Type();
  auto own = dyn_cast_if_present<TypeAttr>(factOf(op->getLoc(), kPrecisionFact));
  return own && nn::isHalf(own.getValue()) ? own.getValue() : Type();
}

bool onlyRearranges(Operation* op) { return isa<nn::View, nn::Identity>(op); }

nn::Tensor rounded(nn::Tensor x, Type half) {
  return convert(convert(x, half), x.builder().getF32Type());
}

void roundUses(Value value, Type half, function_ref<bool(OpOperand&)> isChosen) {
  if (const Value narrow = nn::widenedFrom(value);
      narrow && typeOf(narrow).getElementType() == half) {
    return;
  }
  const auto uses =
      llvm::to_vector(llvm::make_pointer_range(llvm::make_filter_range(value.getUses(), isChosen)));
  if (uses.empty()) return;
  nn::Builder builder(value.getLoc(), value.getContext());
  builder.setInsertionPointAfterValue(value);
  const Value result = rounded(builder(value), half);
  for (OpOperand* use : uses) use->set(result);
}

}  // namespace meshwright
