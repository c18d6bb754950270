// Lowers the CUDA kernels to the LLVM and NVVM dialects, with calls into libdevice for the maths.
#include "dialects/exec/ops.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "passes/codegen/cuda/ptx.h"
#include "passes/codegen/loops/lower_loops.h"
#include "passes/passes.h"

namespace meshwright {
namespace {

template <typename From, typename To>
void useIntrinsic(ModuleOp kernels) {
  IRRewriter rewriter(kernels.getContext());
  kernels.walk([&](From op) {
    rewriter.setInsertionPoint(op);
    rewriter.replaceOpWithNewOp<To>(op, op.getType(), op->getOperands());
  });
}

}  // namespace

void addGpuDialects(DialectRegistry& registry) {
  registry.insert<gpu::GPUDialect, NVVM::NVVMDialect>();
}

LogicalResult lowerKernelsToNvvm(ModuleOp module) {
  const ModuleOp kernels = exec::kernelModuleOf(module);
  if (!kernels) return emitError(module.getLoc(), "there are no kernels; run --fuse-kernels first");
  // These are single instructions, and libdevice's square root is only approximate.
  useIntrinsic<math::SqrtOp, LLVM::SqrtOp>(kernels);
  useIntrinsic<math::FmaOp, LLVM::FMAOp>(kernels);
  useIntrinsic<math::AbsFOp, LLVM::FAbsOp>(kernels);
  useIntrinsic<math::FloorOp, LLVM::FFloorOp>(kernels);
  LLVMTypeConverter types(module.getContext());
  RewritePatternSet patterns(module.getContext());
  populateGpuToNVVMConversionPatterns(types, patterns);
  return lowerLoops(kernels, types, std::move(patterns));
}

}  // namespace meshwright
