// Replaces each kernel by a CUDA entry, and gives each matmul a kernel to fall back on.
#include "passes/codegen/cuda/attention/kernels.h"
#include "passes/codegen/cuda/kernels.h"
#include "passes/codegen/cuda/passes.h"
#include "passes/codegen/target.h"
#include "passes/passes.h"

namespace meshwright {
namespace {

/// The kernels of launches that are to be merged.
DenseSet<StringAttr> batchedKernels(ModuleOp module) {
  DenseSet<StringAttr> names;
  module.walk([&](exec::LaunchOp launch) {
    auto before = dyn_cast_if_present<exec::LaunchOp>(launch->getPrevNode());
    if (!before || !launch->hasAttr(kBesideAttr)) return;
    names.insert(before.getKernel().getLeafReference());
    names.insert(launch.getKernel().getLeafReference());
  });
  return names;
}

LogicalResult generate(func::FuncOp kernel, const Schedule& schedule, bool isBatched) {
  KernelFrame frame(kernel, schedule);
  const SmallVector<Value> operands = frame.operands();
  ThreadBlock block(frame.emitter(), kernel.getName(), operands.size());
  if (isBatched) block.preferFullBlocks();
  for (auto [position, tensor] : llvm::enumerate(operands)) {
    frame.emitter().place(tensor, block.operand(position));
  }
  if (schedule.rows == 0) return block.finish();
  Operation* first = schedule.lead.getDefiningOp();
  switch (schedule.kind) {
    case Schedule::Kind::Map:
      cuda::emitMap(frame, block);
      break;
    case Schedule::Kind::Rows:
      cuda::emitRows(frame, block);
      break;
    case Schedule::Kind::Columns:
      cuda::emitColumns(frame, block, cast<nn::ReduceOp>(first));
      break;
    case Schedule::Kind::Scatter:
      cuda::emitScatter(frame, block, cast<nn::ScatterAddOp>(first));
      break;
    case Schedule::Kind::Scan:
      cuda::emitScan(frame, block, cast<nn::CumsumOp>(first));
      break;
  }
  return block.finish();
}

/// Equal for matmuls that one kernel can do. Offsets are in the pointers that it gets.
Attribute signatureOf(exec::MatmulOp op) {
  Shape numbers{static_cast<int64_t>(op.getActivation()), op.getNumOperands()};
  for (const ArrayRef<int64_t> part :
       {op.getSizes(), op.getLhsAccess().drop_front(), op.getRhsAccess().drop_front(),
        op.getResultAccess().drop_front()}) {
    llvm::append_range(numbers, part);
  }
  Builder builder(op);
  return builder.getArrayAttr({builder.getDenseI64ArrayAttr(numbers),
                               TypeAttr::get(typeOf(op.getLhs()).getElementType()),
                               TypeAttr::get(op.getType().getElementType())});
}

LogicalResult generateFallbacks(ModuleOp module, ModuleOp kernels) {
  DenseMap<Attribute, SymbolRefAttr> symbols;
  for (exec::TaskOp task : exec::tasksOf(module)) {
    for (auto matmul : task.getOps<exec::MatmulOp>()) {
      auto [entry, isNew] = symbols.try_emplace(signatureOf(matmul));
      if (isNew) {
        const std::string name = llvm::formatv("matmul{0}", symbols.size() - 1);
        auto builder = ImplicitLocOpBuilder::atBlockEnd(matmul.getLoc(), kernels.getBody());
        nn::IndexSpace space;
        LaneEmitter emitter(builder, space);
        ThreadBlock block(emitter, name, matmul.getNumOperands() + 1);
        cuda::emitMatmul(emitter, block, matmul);
        if (failed(block.finish())) return failure();
        entry->second = SymbolRefAttr::get(kernels.getSymNameAttr(),
                                           FlatSymbolRefAttr::get(module.getContext(), name));
      }
      matmul.setFallbackAttr(entry->second);
    }
  }
  return success();
}

}  // namespace

LogicalResult generateCudaKernels(ModuleOp module) {
  ModuleOp kernels = exec::kernelModuleOf(module);
  if (!kernels || !isForCuda(module)) {
    return emitError(module.getLoc(), "run --target-cuda, --fuse-kernels and --plan-memory first");
  }
  KernelTarget::cuda().record(kernels);
  const DenseSet<StringAttr> batched = batchedKernels(module);
  for (func::FuncOp kernel : llvm::to_vector(kernels.getOps<func::FuncOp>())) {
    const std::optional<Schedule> schedule = scheduleOf(kernel);
    const bool isBatched = batched.contains(kernel.getSymNameAttr());
    if (!schedule || failed(generate(kernel, *schedule, isBatched))) return failure();
    kernel.erase();
  }
  if (failed(cuda::mergeLaunches(module))) return failure();
  if (failed(cuda::generateAttention(module, kernels))) return failure();
  return generateFallbacks(module, kernels);
}

}  // namespace meshwright
