#include "passes/codegen/in_place.h"

#include "passes/codegen/cpu/epilogues.h"

namespace meshwright {
namespace {

void collectReaders(Value value, SmallVector<Operation*>& readers) {
  for (Operation* user : value.getUsers()) {
    if (isa<exec::ViewOp, exec::WaitOp>(user) || user->hasAttr(kStackAttr)) {
      collectReaders(user->getResult(0), readers);
    }
    if (isInstruction(user)) readers.push_back(user);
  }
}

}  // namespace

Value ownerOf(Value value) {
  while (isa<exec::ViewOp, exec::WaitOp>(value.getDefiningOp())) {
    value = value.getDefiningOp()->getOperand(0);
  }
  return value;
}

bool isInstruction(Operation* op) {
  return isa<exec::LaunchOp, exec::MatmulOp, exec::ConvolutionOp, exec::AttentionOp, exec::StartOp,
             exec::CopyOp, exec::JoinOp>(op);
}

Operation* endOf(Operation* op) {
  if (const exec::LaunchOp epilogue = epilogueOf(op)) return epilogue;
  return isa<exec::StartOp>(op) ? *op->user_begin() : op;
}

SmallVector<Operation*> readersOf(Value owner) {
  SmallVector<Operation*> readers;
  collectReaders(owner, readers);
  return readers;
}

LogicalResult InPlace::analyze(ModuleOp kernels) {
  for (auto kernel : kernels.getOps<func::FuncOp>()) {
    std::optional<Schedule> schedule = scheduleOf(kernel);
    if (!schedule) return failure();
    byName_[kernel.getSymNameAttr()] = {kernel, std::move(*schedule)};
  }
  return success();
}

bool InPlace::canReplace(OpResult result, Value owner) {
  Operation* writer = result.getOwner();
  for (Operation* reader : readersOf(owner)) {
    if (reader != writer && !endOf(reader)->isBeforeInBlock(writer)) return false;
  }
  return llvm::all_of(writer->getOpOperands(), [&](OpOperand& operand) {
    Operation* source = ownerOf(operand.get()).getDefiningOp();
    if (source->hasAttr(kStackAttr)) return !llvm::is_contained(source->getOperands(), owner);
    return ownerOf(operand.get()) != owner || worksInPlace(result, operand);
  });
}

bool InPlace::worksInPlace(OpResult result, OpOperand& operand) {
  if (auto start = dyn_cast<exec::StartOp>(result.getOwner())) {
    return start.getKind() == exec::Collective::AllReduce;
  }
  auto launch = dyn_cast<exec::LaunchOp>(result.getOwner());
  const auto entry = launch ? byName_.find(launch.getKernel().getLeafReference()) : byName_.end();
  if (entry == byName_.end()) return false;
  auto& [kernel, schedule] = entry->second;
  return schedule.mayOverwrite(kernel.front().getTerminator()->getOperand(result.getResultNumber()),
                               kernel.getArgument(operand.getOperandNumber()));
}

}  // namespace meshwright
