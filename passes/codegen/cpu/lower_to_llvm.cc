// Lowers the CPU's kernels to the LLVM dialect.
#include "dialects/exec/ops.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "passes/codegen/cpu/vector_maths.h"
#include "passes/codegen/loops/lower_loops.h"
#include "passes/passes.h"

namespace meshwright {

LogicalResult lowerKernelsToLlvm(ModuleOp module) {
  const ModuleOp kernels = exec::kernelModuleOf(module);
  if (!kernels) return emitError(module.getLoc(), "there are no kernels; run --fuse-kernels first");
  MLIRContext* context = module.getContext();

  expandVectorMaths(kernels);
  // These polynomials are good to a few float32 ulps. The other functions, and float64, go to libm.
  RewritePatternSet polynomials(context);
  populateMathPolynomialApproximationPatterns(polynomials, [](StringRef name) {
    return name == math::ExpOp::getOperationName() || name == math::LogOp::getOperationName() ||
           name == math::TanhOp::getOperationName() || name == math::ErfOp::getOperationName();
  });
  if (failed(applyPatternsGreedily(kernels, std::move(polynomials)))) return failure();

  LLVMTypeConverter types(context);
  RewritePatternSet patterns(context);
  populateMathToLLVMConversionPatterns(types, patterns, /*approximateLog1p=*/false, /*benefit=*/2);
  populateMathToLibmConversionPatterns(patterns);
  populateFuncToLLVMConversionPatterns(types, patterns);
  return lowerLoops(kernels, types, std::move(patterns));
}

}  // namespace meshwright
