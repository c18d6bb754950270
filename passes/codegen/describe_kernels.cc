#include "passes/codegen/describe_kernels.h"

#include "dialects/exec/ops.h"
#include "llvm/ADT/StringExtras.h"
#include "passes/codegen/fusion/stages.h"
#include "passes/codegen/traffic/traffic.h"
#include "passes/passes.h"

namespace meshwright {
namespace {

/// On the module of kernels, by name: a summary, the arithmetic and the touched bytes.
constexpr StringLiteral kDescriptionsAttr = "exec.descriptions";
constexpr size_t kMostNamedOps = 5;

/// The tensor over whose elements `op` loops.
Value domainOf(Operation* op) {
  return isa<nn::ReduceOp>(op) ? op->getOperand(0) : op->getResult(0);
}

int64_t instructionsPerElement(Operation* op) {
  if (auto elementwise = dyn_cast<nn::Elementwise>(op)) return elementwise.getCost();
  return isa<nn::View>(op) || op->getNumOperands() == 0 ? 0 : 1;
}

/// The ops that tell most about a kernel come first: those with loops, and then the costly ones.
int64_t prominenceOf(Operation* op) {
  if (isa<nn::ConvertOp>(op) || instructionsPerElement(op) == 0) return 0;
  return isa<nn::Elementwise>(op) ? instructionsPerElement(op) : INT64_MAX;
}

std::string summaryOf(func::FuncOp kernel) {
  SmallVector<Operation*> ops;
  for (Operation& op : kernel.getOps()) {
    if (op.getNumResults() == 1) ops.push_back(&op);
  }
  if (ops.empty()) return "";
  const Value largest = domainOf(
      *std::ranges::max_element(ops, {}, [](Operation* op) { return elementsIn(domainOf(op)); }));
  std::ranges::stable_sort(ops, std::greater(), prominenceOf);
  llvm::SmallSetVector<StringRef, kMostNamedOps> names;
  for (Operation* op : ops) {
    if (names.size() == kMostNamedOps || (prominenceOf(op) == 0 && prominenceOf(ops[0]) > 0)) break;
    auto reduction = dyn_cast<nn::ReduceOp>(op);
    names.insert(reduction ? stringifyEnum(reduction.getKind()) : op->getName().stripDialect());
  }
  std::string text = llvm::join(names, " ");
  for (auto [dim, size] : llvm::enumerate(shapeOf(largest))) {
    text += (dim == 0 ? " " : "x") + std::to_string(size);
  }
  return text;
}

int64_t arithmeticOf(func::FuncOp kernel) {
  DenseSet<Operation*> counted;
  int64_t total = 0;
  for (Operation& stage : kernel.getOps()) {
    if (stage.getNumResults() != 1 || !isStage(stage.getResult(0))) continue;
    for (Operation* op : StageBody::of(stage.getResult(0)).ops) {
      const int64_t elements = std::min(elementsIn(domainOf(op)), elementsIn(domainOf(&stage)));
      if (counted.insert(op).second) total += instructionsPerElement(op) * elements;
    }
  }
  return total;
}

}  // namespace

LogicalResult describeKernels(ModuleOp module) {
  ModuleOp kernels = exec::kernelModuleOf(module);
  if (!kernels) return emitError(module.getLoc(), "there are no kernels; run --fuse-kernels first");
  Builder builder(module);
  NamedAttrList descriptions;
  for (func::FuncOp kernel : kernels.getOps<func::FuncOp>()) {
    if (!kernel.getBody().hasOneBlock()) continue;
    descriptions.append(kernel.getSymNameAttr(),
                        builder.getArrayAttr({builder.getStringAttr(summaryOf(kernel)),
                                              builder.getI64IntegerAttr(arithmeticOf(kernel)),
                                              builder.getI64IntegerAttr(bytesMovedBy(kernel))}));
  }
  kernels->setAttr(kDescriptionsAttr, descriptions.getDictionary(module.getContext()));
  return success();
}

void describeMergedKernels(ModuleOp kernels, ArrayRef<MergedKernel> merged) {
  auto known = kernels->getAttrOfType<DictionaryAttr>(kDescriptionsAttr);
  if (!known) return;
  Builder builder(kernels);
  NamedAttrList descriptions(known);
  for (const auto& [name, parts] : merged) {
    const auto numberOf = [&](StringAttr part, int field) {
      return cast<IntegerAttr>(known.getAs<ArrayAttr>(part)[field]).getInt();
    };
    const auto totalOf = [&](int field) {
      int64_t total = 0;
      for (const StringAttr part : parts) total += numberOf(part, field);
      return builder.getI64IntegerAttr(total);
    };
    const StringAttr largest =
        *std::ranges::max_element(parts, {}, [&](StringAttr part) { return numberOf(part, 2); });
    const std::string summary = llvm::formatv(
        "{0} and {1} more", cast<StringAttr>(known.getAs<ArrayAttr>(largest)[0]).getValue(),
        parts.size() - 1);
    descriptions.append(
        name, builder.getArrayAttr({builder.getStringAttr(summary), totalOf(1), totalOf(2)}));
  }
  kernels->setAttr(kDescriptionsAttr, descriptions.getDictionary(kernels.getContext()));
}

void writeDescription(ModuleOp kernels, program::Kernel& out) {
  auto all = kernels->getAttrOfType<DictionaryAttr>(kDescriptionsAttr);
  auto fields = all ? all.getAs<ArrayAttr>(out.symbol()) : nullptr;
  if (!fields || fields.size() != 3) return;
  if (auto summary = dyn_cast<StringAttr>(fields[0])) out.set_summary(summary.str());
  if (auto count = dyn_cast<IntegerAttr>(fields[1])) out.set_arithmetic(count.getInt());
  if (auto bytes = dyn_cast<IntegerAttr>(fields[2])) out.set_touched_bytes(bytes.getInt());
}

}  // namespace meshwright
