#include "passes/codegen/cpu/epilogues.h"

#include "passes/codegen/in_place.h"
#include "passes/codegen/loops/kernel_frame.h"

namespace meshwright {
namespace {

constexpr StringLiteral kFeedsAttr = "exec.feeds_epilogue";
constexpr StringLiteral kTransientAttr = "exec.transient";
constexpr StringLiteral kEpilogueAttr = "exec.epilogue";

/// A smaller result stays in the cache anyway, and shorter rows are not worth a call each.
constexpr int64_t kLeastElements = 1 << 14;
constexpr int64_t kMostTransientDepth = 512;

exec::LaunchOp launchAfter(Operation* op) {
  Operation* next = op->getNextNode();
  while (isa_and_present<exec::ViewOp, exec::IndexCheckOp>(next)) next = next->getNextNode();
  return dyn_cast_if_present<exec::LaunchOp>(next);
}

bool isReadOnlyBy(Value value, Operation* reader) {
  return llvm::all_of(value.getUsers(), [&](Operation* user) {
    return user == reader || (isa<exec::ViewOp>(user) && isReadOnlyBy(user->getResult(0), reader));
  });
}

/// Whether the kernel can go through `product` a part of a row at a time.
bool followsRows(func::FuncOp kernel, BlockArgument product, int64_t rowLength) {
  const std::optional<Schedule> schedule = scheduleOf(kernel);
  if (!schedule || schedule->kind != Schedule::Kind::Map || schedule->rows != elementsIn(product)) {
    return false;
  }
  const Schedule::Loop& loop = schedule->loops[0];
  return llvm::all_of(loop.reads,
                      [&](auto& read) { return read.tensor != product || read.samePosition; }) &&
         KernelFrame(kernel, *schedule).refine(loop, 1)[0].back() % rowLength == 0;
}

class Epilogues {
 public:
  explicit Epilogues(ModuleOp kernels) : kernels_(kernels), symbols_(kernels) {}

  void attach(exec::MatmulOp matmul) {
    const exec::MatrixAccess written = matmul.getAccesses()[2];
    exec::LaunchOp launch = launchAfter(matmul);
    if (!launch || !matmul.getType().getElementType().isF32() || !written.sizes.empty() ||
        written.rowStride != written.columns || written.columns < kEpilogueColumns ||
        elementsIn(matmul) < kLeastElements) {
      return;
    }
    const auto isProduct = [&](Value input) { return ownerOf(input) == matmul.getResult(); };
    const auto inputs = launch.getInputs();
    const auto product = llvm::find_if(inputs, isProduct);
    if (llvm::count_if(inputs, isProduct) != 1 || elementsIn(*product) != elementsIn(matmul))
      return;
    func::FuncOp variant =
        variantOf(launch.getKernel().getLeafReference(), product - inputs.begin(), written.columns);
    if (!variant) return;

    const auto mark = UnitAttr::get(matmul.getContext());
    launch.setKernelAttr(
        SymbolRefAttr::get(kernels_.getSymNameAttr(), FlatSymbolRefAttr::get(variant)));
    launch->setAttr(kEpilogueAttr, mark);
    matmul->setAttr(kFeedsAttr, mark);
    // oneDNN may take 16-bit operands, and needs room for the whole result.
    if (isReadOnlyBy(matmul, launch) && matmul.getSizes().back() <= kMostTransientDepth &&
        typeOf(matmul.getLhs()).getElementType().isF32()) {
      matmul->setAttr(kTransientAttr, mark);
    }
  }

  void eraseUnused(const DenseSet<StringAttr>& launched) {
    for (const auto& key : llvm::make_first_range(variants_)) {
      Operation* original = symbols_.lookup(std::get<0>(key));
      if (original && !launched.contains(std::get<0>(key))) symbols_.erase(original);
    }
  }

 private:
  func::FuncOp variantOf(StringAttr name, int64_t position, int64_t rowLength) {
    auto [entry, isNew] = variants_.try_emplace({name, position, rowLength});
    auto kernel = symbols_.lookup<func::FuncOp>(name);
    if (isNew && kernel && followsRows(kernel, kernel.getArgument(position), rowLength)) {
      entry->second = kernel.clone();
      entry->second.setName(llvm::formatv("{0}_{1}", name.getValue(), rowLength).str());
      entry->second->setAttr(kRowLengthAttr,
                             Builder(name.getContext()).getI64IntegerAttr(rowLength));
      symbols_.insert(entry->second);
    }
    return entry->second;
  }

  ModuleOp kernels_;
  SymbolTable symbols_;
  DenseMap<std::tuple<StringAttr, int64_t, int64_t>, func::FuncOp> variants_;
};

}  // namespace

LogicalResult attachEpilogues(ModuleOp module) {
  const ModuleOp kernels = exec::kernelModuleOf(module);
  if (!kernels) return emitError(module.getLoc(), "there are no kernels; run --fuse-kernels first");
  Epilogues epilogues(kernels);
  DenseSet<StringAttr> launched;
  for (exec::TaskOp task : exec::tasksOf(module)) {
    for (auto matmul : task.getOps<exec::MatmulOp>()) {
      if (!epilogueOf(matmul)) epilogues.attach(matmul);
    }
    for (auto launch : task.getOps<exec::LaunchOp>()) {
      launched.insert(launch.getKernel().getLeafReference());
    }
  }
  epilogues.eraseUnused(launched);
  return success();
}

exec::LaunchOp epilogueOf(Operation* op) {
  return op->getDiscardableAttr(kFeedsAttr) ? launchAfter(op) : nullptr;
}

bool isEpilogue(exec::LaunchOp launch) {
  return launch->getDiscardableAttr(kEpilogueAttr) != nullptr;
}

bool isTransient(Operation* op) { return op->getDiscardableAttr(kTransientAttr) != nullptr; }

}  // namespace meshwright
