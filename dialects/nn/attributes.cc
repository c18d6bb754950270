// The dialect's attributes on modules and ops. One that is misspelt would otherwise do nothing.
#include "dialects/nn/ops.h"
#include "dialects/nn/precision.h"
#include "llvm/ADT/StringExtras.h"

namespace meshwright::nn {
namespace {

/// A plan's settings, as docs/mlir.md lists them. Each one's reader checks its value.
constexpr StringLiteral kSettings[] = {"nn.memory_gib", "nn.pipeline", "nn.precision",
                                       "nn.recompute",  "nn.seed",     "nn.update_rates",
                                       "nn.weights",    "nn.zero"};

/// What importers and passes note on a module.
constexpr StringLiteral kModuleNotes[] = {"nn.infers_by_default", "nn.lost", "nn.pipeline_place",
                                          "nn.zero_place"};

/// What they note on an op, by the attribute's presence.
constexpr StringLiteral kOpFlags[] = {"nn.keeps_state", "nn.norm_of_factors",    "nn.own_steps",
                                      "nn.per_rank",    "nn.split_within_heads", "nn.summed"};

bool isListOfNames(Attribute attribute) {
  auto list = dyn_cast<ArrayAttr>(attribute);
  return list && llvm::all_of(list, llvm::IsaPred<StringAttr>);
}

bool isRoundedTo(Attribute exact, Operation* op) {
  auto number = dyn_cast<FloatAttr>(exact);
  auto fill = dyn_cast<FillOp>(op);
  return number && fill && isHalf(fill.getValue().getType()) &&
         fill.getValue() == scalarAttr(fill.getValue().getType(), number.getValueAsDouble());
}

LogicalResult verifyOnOp(Operation* op, StringRef name, Attribute value) {
  const auto require = [&](bool holds, StringRef demand) -> LogicalResult {
    if (holds) return success();
    return op->emitError() << name << " is " << value << ", but must be " << demand;
  };
  if (name == kNameAttr) return require(isa<StringAttr>(value), "a string");
  if (name == "nn.aliases") return require(isListOfNames(value), "a list of strings");
  if (name == kExactAttr) {
    return require(isRoundedTo(value, op), "the number that a 16-bit nn.fill holds rounded");
  }
  if (name == kStorageAttr) {
    auto type = dyn_cast<TypeAttr>(value);
    return require(type && isHalf(type.getValue()), "f16 or bf16");
  }
  if (llvm::is_contained(kOpFlags, name)) return success();
  if (llvm::is_contained(kSettings, name)) {
    return op->emitError() << name << " belongs on the module, as in `module attributes {" << name
                           << " = ...} { ... }`";
  }
  return op->emitError() << name << " is unknown; an op can have nn.name and dist.sharding";
}

}  // namespace

LogicalResult NnDialect::verifyOperationAttribute(Operation* op, NamedAttribute attribute) {
  const StringRef name = attribute.getName();
  if (!isa<ModuleOp>(op)) return verifyOnOp(op, name, attribute.getValue());
  if (llvm::is_contained(kSettings, name) || llvm::is_contained(kModuleNotes, name)) {
    return success();
  }
  return emitError(op->getLoc()) << name << " is unknown; a module can have dist.mesh, "
                                 << llvm::join(ArrayRef(kSettings), ", ");
}

}  // namespace meshwright::nn
