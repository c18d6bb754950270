// What each launch reads and writes, and whether it computes anything.
#include "passes/codegen/fusion/stages.h"
#include "passes/codegen/offsets.h"
#include "passes/codegen/place.h"
#include "passes/codegen/traffic/traffic.h"

namespace meshwright {
namespace {

/// On a task: four entries for each launch, as in KernelTraffic.
constexpr StringLiteral kKernelTrafficAttr = "exec.kernel_traffic";
constexpr size_t kFields = 4;

int64_t elementsReadOf(Value tensor) {
  int64_t elements = 0;
  for (OpOperand& use : tensor.getUses()) {
    Operation* user = use.getOwner();
    if (isa<nn::View>(user)) {
      elements += elementsReadOf(user->getResult(0));
    } else if (isa<nn::Picking>(user) && use.getOperandNumber() == 0) {
      elements += elementsIn(user->getResult(0));
    } else {
      elements += elementsIn(tensor);
    }
  }
  return std::min(elements, elementsIn(tensor));
}

StringRef movementOf(func::FuncOp kernel) {
  auto ops = llvm::make_pointer_range(kernel.front().without_terminator());
  const DenseSet<Operation*> moves = opsThatOnlyMove(kernel.front());
  if (kernel.getNumArguments() == 0 || moves.size() != llvm::range_size(ops)) return "";
  if (llvm::any_of(ops, llvm::IsaPred<nn::TransposeOp>)) return "transpose";
  return llvm::any_of(ops, llvm::IsaPred<nn::ConvertOp>) ? "cast" : "copy";
}

/// A scatter that adds to a tensor in place reads and writes only the elements that it hits.
int64_t bytesSparedBy(exec::LaunchOp launch, func::FuncOp kernel) {
  for (nn::ScatterAddOp scatter : kernel.getOps<nn::ScatterAddOp>()) {
    const Value sum = kernel.front().getTerminator()->getOperand(0);
    auto base = dyn_cast_if_present<BlockArgument>(scatterBase(scatter, sum));
    if (base &&
        offsetOf(launch.getInputs()[base.getArgNumber()]) == offsetOf(launch.getResult(0))) {
      return 2 * std::max<int64_t>(0, bytesIn(sum) - bytesIn(scatter.getUpdates()));
    }
  }
  return 0;
}

}  // namespace

DenseSet<Operation*> opsThatOnlyMove(Block& block) {
  DenseSet<Operation*> moves;
  const auto isPadded = [&](Value operand) {
    Operation* source = operand.getDefiningOp();
    return isa_and_present<nn::PadOp, nn::AddOp>(source) && moves.contains(source);
  };
  for (Operation& op : block) {
    const bool isJoin = isa<nn::AddOp>(op) && llvm::all_of(op.getOperands(), isPadded);
    if (isJoin ||
        (isa<nn::View, nn::Repeat, nn::Moving, nn::ConvertOp>(op) && !isa<nn::Lookup>(op)))
      moves.insert(&op);
  }
  return moves;
}

int64_t bytesMovedBy(func::FuncOp kernel) {
  int64_t total = 0;
  for (const Value argument : kernel.getArguments()) {
    total += elementsReadOf(argument) * byteWidthOf(typeOf(argument).getElementType());
  }
  for (const Value result : kernel.front().getTerminator()->getOperands()) total += bytesIn(result);
  return total;
}

std::vector<KernelTraffic> KernelTraffic::of(exec::TaskOp task) {
  auto noted = task->getAttrOfType<ArrayAttr>(kKernelTrafficAttr);
  const auto textOf = [](Attribute field) {
    auto text = dyn_cast<StringAttr>(field);
    return text ? text.getValue() : "";
  };
  std::vector<KernelTraffic> launches;
  for (ArrayRef<Attribute> rest = noted ? noted.getValue() : ArrayRef<Attribute>();
       rest.size() >= kFields; rest = rest.drop_front(kFields)) {
    auto bytes = dyn_cast<IntegerAttr>(rest[1]);
    launches.push_back(
        {textOf(rest[0]), bytes ? bytes.getInt() : 0, textOf(rest[2]), textOf(rest[3])});
  }
  return launches;
}

LogicalResult countTraffic(ModuleOp module) {
  const ModuleOp kernels = exec::kernelModuleOf(module);
  if (!kernels) return emitError(module.getLoc(), "there are no kernels; run --fuse-kernels first");
  const SymbolTable symbols(kernels);
  Builder builder(module);
  for (exec::TaskOp task : exec::tasksOf(module)) {
    SmallVector<Attribute> fields;
    for (exec::LaunchOp launch : task.getOps<exec::LaunchOp>()) {
      auto kernel = symbols.lookup<func::FuncOp>(launch.getKernel().getLeafReference());
      if (!kernel || !launch->hasAttr(exec::kOffsetsAttr)) {
        return launch.emitOpError("is counted after --plan-memory, and before code is generated");
      }
      fields.append(
          {kernel.getSymNameAttr(),
           builder.getI64IntegerAttr(bytesMovedBy(kernel) - bytesSparedBy(launch, kernel)),
           builder.getStringAttr(movementOf(kernel)), builder.getStringAttr(placeOf(launch))});
    }
    task->setAttr(kKernelTrafficAttr, builder.getArrayAttr(fields));
  }
  return success();
}

}  // namespace meshwright
