#include "passes/recognize/recognize.h"

#include <cmath>

#include "llvm/ADT/TypeSwitch.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "passes/recognize/patterns.h"

namespace meshwright::nn {
namespace {

Value recognize(Operation* op, Builder& builder) {
  return llvm::TypeSwitch<Operation*, Value>(op)
      .Case([&](ReshapeOp root) { return recognizeBatchTranspose(root, builder); })
      .Case([&](CompareOp root) { return recognizeDecidedComparison(root, builder); })
      .Case([&](DotOp root) { return recognizeAttention(root, builder); })
      .Case([&](AttentionOp root) { return recognizeAttentionMask(root, builder); })
      .Case([&](RmsNormOp root) { return recognizeLayerNorm(root, builder); })
      .Case([&](GatherOp root) { return recognizeCrossEntropy(root, builder); })
      .Case([&](SelectOp root) { return recognizeIgnoredLabel(root, builder); })
      .Case<MulOp, DivOp>([&](Operation* root) {
        const Value norm = recognizeRmsNorm(root, builder);
        return norm ? norm : recognizeGelu(root, builder);
      })
      .Default(Value());
}

struct Recognize final : RewritePattern {
  explicit Recognize(MLIRContext* context) : RewritePattern(MatchAnyOpTypeTag(), 1, context) {}

  LogicalResult matchAndRewrite(Operation* op, PatternRewriter& rewriter) const override {
    Builder builder(op->getLoc(), rewriter);
    const Value equal = recognize(op, builder);
    if (!equal) return failure();
    replaceKeepingName(rewriter, op, equal);
    return success();
  }
};

struct RecognizePass final : PassWrapper<RecognizePass, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(RecognizePass)

  StringRef getArgument() const override { return "recognize"; }
  StringRef getDescription() const override {
    return "Turn spelled-out attention, norms, GELU and cross entropy into their nn ops";
  }
  void getDependentDialects(DialectRegistry& registry) const override {
    registry.insert<NnDialect>();
  }

  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add<Recognize>(&getContext());
    getContext().getLoadedDialect<NnDialect>()->getCanonicalizationPatterns(patterns);
    // The IR is right whether or not the rewrites reach a fixed point.
    (void)applyPatternsGreedily(getOperation(), std::move(patterns),
                                GreedyRewriteConfig().setUseTopDownTraversal());
  }
};

}  // namespace

bool isClose(double found, double expected, Value tensor) {
  const double epsilon = typeOf(tensor).getElementType().isF64()
                             ? std::numeric_limits<double>::epsilon()
                             : std::numeric_limits<float>::epsilon();
  return std::abs(found - expected) <= 2 * epsilon * std::abs(expected);
}

Scaled withoutScale(Value tensor) {
  Scaled scaled{tensor};
  while (isa_and_present<MulOp, DivOp>(scaled.tensor.getDefiningOp())) {
    Operation* op = scaled.tensor.getDefiningOp();
    const int side = isa<MulOp>(op) && fillOf(op->getOperand(0)) ? 0 : 1;
    const double number = fillOf(op->getOperand(side)).value_or(0);
    if (!std::isnormal(number)) break;
    scaled = {op->getOperand(1 - side), scaled.factor * (isa<MulOp>(op) ? number : 1 / number)};
  }
  return scaled;
}

}  // namespace meshwright::nn

namespace meshwright {

std::unique_ptr<Pass> createRecognizePass() { return std::make_unique<nn::RecognizePass>(); }

}  // namespace meshwright
