#include "passes/codegen/kernel_batches.h"

#include <deque>

#include "dialects/exec/ops.h"
#include "llvm/Support/ThreadPool.h"

namespace meshwright {
namespace {

/// Enough that starting LLVM's back end, a few milliseconds, is a small part of a batch's time.
constexpr int64_t kOpsPerBatch = 1500;

bool isKernel(Operation& op) { return op.hasAttr(exec::kWorkItemsAttr); }

/// There is at least one batch.
std::vector<SmallVector<Operation*>> batchesOf(ModuleOp kernels) {
  std::vector<SmallVector<Operation*>> batches(1);
  int64_t ops = 0;
  for (Operation& kernel : llvm::make_filter_range(kernels.getOps(), isKernel)) {
    if (ops >= kOpsPerBatch) {
      batches.emplace_back();
      ops = 0;
    }
    batches.back().push_back(&kernel);
    kernel.walk([&](Operation* /*op*/) { ++ops; });
  }
  return batches;
}

std::unique_ptr<LlvmModule> translate(ModuleOp kernels, ArrayRef<Operation*> batch,
                                      const KernelTarget& target) {
  OwningOpRef<ModuleOp> part = ModuleOp::create(kernels.getLoc());
  (*part)->setAttrs(kernels->getAttrDictionary());
  for (Operation& op : kernels.getOps()) {
    if (!isKernel(op) || llvm::is_contained(batch, &op)) part->push_back(op.clone());
  }
  return LlvmModule::translate(*part, target);
}

}  // namespace

FailureOr<std::vector<std::string>> compileInBatches(
    ModuleOp kernels, const KernelTarget& target,
    function_ref<FailureOr<std::string>(LlvmModule&)> compile) {
  std::deque<FailureOr<std::string>> results;
  llvm::DefaultThreadPool threads;
  // Only this thread may use the MLIR context. Each module has an LLVM context of its own.
  for (const ArrayRef<Operation*> batch : batchesOf(kernels)) {
    std::shared_ptr<LlvmModule> module = translate(kernels, batch, target);
    if (!module) return failure();
    threads.async(
        [module, compile, &result = results.emplace_back()] { result = compile(*module); });
  }
  threads.wait();
  std::vector<std::string> code;
  for (FailureOr<std::string>& result : results) {
    if (failed(result)) return failure();
    code.push_back(std::move(*result));
  }
  return code;
}

}  // namespace meshwright
