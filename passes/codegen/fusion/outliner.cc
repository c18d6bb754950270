#include "passes/codegen/fusion/outliner.h"

#include "passes/codegen/aliases.h"
#include "passes/codegen/fusion/stages.h"
#include "passes/codegen/fusion/tracer.h"

namespace meshwright {
namespace {

std::string subjectOf(Operation* op, int64_t bound) {
  if (auto check = dyn_cast<nn::CheckIndexOp>(op)) return check.getSubject().str();
  auto lookup = dyn_cast<nn::Lookup>(op);
  auto table =
      lookup ? resolveAlias(lookup.getIndexed()).base.getDefiningOp<nn::Source>() : nullptr;
  if (!table) return llvm::formatv("a dimension of size {0}", bound);
  return llvm::formatv("the {0} {1} of '{2}'", bound,
                       lookup.getIndexedDim() == 0 ? "rows" : "entries", table.getLabel());
}

/// The model's inputs from which the op's integer operands are computed.
ArrayAttr inputsBehind(Operation* op) {
  SetVector<Operation*> reached;
  reached.insert(op);
  SmallVector<Attribute> labels;
  for (size_t next = 0; next < reached.size(); ++next) {
    if (auto input = dyn_cast<nn::InputOp>(reached[next])) labels.push_back(input.getLabelAttr());
    for (const Value operand : reached[next]->getOperands()) {
      if (next > 0 || typeOf(operand).getElementType().isInteger()) {
        reached.insert(operand.getDefiningOp());
      }
    }
  }
  return ArrayAttr::get(op->getContext(), labels);
}

}  // namespace

void Outliner::outline(OpBuilder& builder, ArrayRef<Value> stages, ArrayRef<Value> results,
                       IRMapping& launched) {
  StageBody body;
  llvm::MapVector<Operation*, int64_t> checks;
  for (const Value stage : stages) {
    const StageBody own = StageBody::of(stage);
    body.inputs.insert_range(own.inputs);
    body.ops.insert_range(own.ops);
    for (const auto& check : indexChecksOf(stage)) checks.insert(check);
  }
  body.inputs.remove_if([&](Value input) { return llvm::is_contained(stages, input); });

  auto operands = llvm::map_to_vector(body.inputs,
                                      [&](Value input) { return launched.lookupOrDefault(input); });
  for (auto [op, bound] : checks) {
    operands.push_back(builder.create<exec::IndexCheckOp>(
        op->getLoc(), RankedTensorType::get({2}, builder.getI64Type()), bound, subjectOf(op, bound),
        inputsBehind(op)));
  }

  const Location place = results.back().getLoc();
  const FunctionType type =
      builder.getFunctionType(ValueRange(operands).getTypes(), ValueRange(results).getTypes());
  OwningOpRef<func::FuncOp> kernel = func::FuncOp::create(place, "kernel", type);
  OpBuilder inside = OpBuilder::atBlockEnd(kernel->addEntryBlock());
  IRMapping copies;
  copies.map(body.inputs, kernel->getArguments());
  for (Operation* op : body.ops) inside.clone(*op, copies)->removeAttr(nn::kNameAttr);
  for (auto [position, check] : llvm::enumerate(checks)) {
    copies.lookup(check.first)
        ->setAttr(exec::kCheckAttr,
                  builder.getI64IntegerAttr(static_cast<int64_t>(body.inputs.size() + position)));
  }
  inside.create<func::ReturnOp>(
      place, llvm::map_to_vector(results, [&](Value result) { return copies.lookup(result); }));

  auto launch =
      builder.create<exec::LaunchOp>(place, type.getResults(), intern(std::move(kernel)), operands);
  launched.map(results, launch.getOutputs());
}

SymbolRefAttr Outliner::intern(OwningOpRef<func::FuncOp> kernel) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  kernel->print(stream, OpPrintingFlags().enableDebugInfo(false).assumeVerified().useLocalScope());
  auto [entry, isNew] = byText_.try_emplace(text);
  if (isNew) {
    kernel->setName(llvm::formatv("kernel{0}", byText_.size() - 1).str());
    entry->second = SymbolRefAttr::get(kernels_.getSymNameAttr(), FlatSymbolRefAttr::get(*kernel));
    kernels_.push_back(kernel.release());
  }
  return entry->second;
}

}  // namespace meshwright
