#include "dialects/nn/ops.h"

#include "dialects/nn/lowering/evaluate.h"
#include "dialects/nn/ops/gelu.h"
#include "dialects/nn/ops/identities.h"
#include "dialects/nn/precision.h"
#include "dialects/nn/random.h"
#include "llvm/ADT/TypeSwitch.h"

#include "dialects/nn/dialect.cc.inc"
#include "dialects/nn/enums.cc.inc"
#include "dialects/nn/interfaces.cc.inc"

namespace meshwright::nn {
namespace {

// These directives have no text: they give the seed and the gradients their types.
ParseResult parseSeedType(OpAsmParser& /*parser*/,
                          const std::optional<OpAsmParser::UnresolvedOperand>& seed, Type output,
                          Type& type) {
  if (seed) type = output;
  return success();
}
void printSeedType(OpAsmPrinter& /*printer*/, Operation* /*op*/, Value /*seed*/, Type /*output*/,
                   Type /*type*/) {}

ParseResult parseSameTypes(OpAsmParser& /*parser*/, ArrayRef<Type> from,
                           SmallVectorImpl<Type>& to) {
  to.assign(from.begin(), from.end());
  return success();
}
void printSameTypes(OpAsmPrinter& /*printer*/, Operation* /*op*/, TypeRange /*from*/,
                    TypeRange /*to*/) {}

}  // namespace
}  // namespace meshwright::nn

#define GET_ATTRDEF_CLASSES
#include "dialects/nn/attrs.cc.inc"
#define GET_OP_CLASSES
#include "dialects/nn/ops.cc.inc"

namespace meshwright::nn {
namespace {

constexpr int64_t kMaxFoldedElements = 64;

bool isFill(Value value) { return value.getDefiningOp<FillOp>() != nullptr; }
bool isConstant(Value value) { return isFill(value) || value.getDefiningOp<ConstantOp>(); }

Value foldConstants(Operation* op, Builder& builder) {
  const Value result = op->getResult(0);
  if (elementsIn(result) == 0) return builder.fill(typeOf(result), 0);
  if (op->getNumOperands() == 0) return nullptr;
  if (isHalf(result)) {
    const std::optional<double> number = fillOf(op->getOperand(0));
    if (number && isa<View, ConvertOp>(op)) return builder.fill(typeOf(result), *number);
    // Arithmetic waits until it is in float32.
    if (isa<Elementwise, ReduceOp>(op) && !isa<ConvertOp, SelectOp>(op)) return nullptr;
  }
  if (isa<Elementwise, View>(op) && llvm::all_of(op->getOperands(), isFill)) {
    const TypedAttr value = evaluateFirstElement(result);
    return value ? builder.fill(shapeOf(result), value).value() : nullptr;
  }
  const auto isSmall = [](Value value) { return elementsIn(value) <= kMaxFoldedElements; };
  if (isSmall(result) && llvm::all_of(op->getOperands(), isSmall) &&
      llvm::all_of(op->getOperands(), isConstant)) {
    if (const DenseElementsAttr value = evaluateConstant(result)) return builder.constant(value);
  }
  return nullptr;
}

/// Folds constants and empty tensors, and applies each op's own identities.
struct Simplify final : RewritePattern {
  explicit Simplify(MLIRContext* context) : RewritePattern(MatchAnyOpTypeTag(), 1, context) {}

  LogicalResult matchAndRewrite(Operation* op, PatternRewriter& rewriter) const override {
    if (!isa_and_present<NnDialect>(op->getDialect()) || !isa<Shardable>(op) || isa<FillOp>(op) ||
        op->getNumResults() != 1) {
      return failure();
    }
    Builder builder(op->getLoc(), rewriter);
    Value simpler = foldConstants(op, builder);
    if (auto simplifiable = dyn_cast<Simplifiable>(op); simplifiable && !simpler) {
      simpler = simplifiable.simplify(builder);
    }
    if (!simpler) return failure();
    replaceKeepingName(rewriter, op, simpler);
    return success();
  }
};

}  // namespace

void NnDialect::initialize() {
  addAttributes<DrawAttr>();
  addOperations<
#define GET_OP_LIST
#include "dialects/nn/ops.cc.inc"
      >();
}

void NnDialect::getCanonicalizationPatterns(RewritePatternSet& results) const {
  results.add<Simplify>(getContext());
}

void replaceKeepingName(RewriterBase& rewriter, Operation* op, Value equal) {
  Operation* replacement = equal.getDefiningOp();
  if (Attribute name = op->getAttr(kNameAttr); name && replacement && equal.use_empty()) {
    replacement->setAttr(kNameAttr, name);
  }
  rewriter.replaceOp(op, equal);
}

Type boolTypeLike(Type tensor) {
  auto shaped = dyn_cast<RankedTensorType>(tensor);
  return shaped ? shaped.clone(IntegerType::get(tensor.getContext(), 1)) : tensor;
}

LogicalResult verifyResultShape(Operation* op, ArrayRef<int64_t> shape) {
  if (shapeOf(op->getResult(0)) == shape) return success();
  return op->emitOpError() << "gives shape " << listText(shape) << ", but its type says "
                           << listText(shapeOf(op->getResult(0)));
}

LogicalResult verifyDims(Operation* op, ArrayRef<int64_t> dims, Value tensor) {
  int64_t lowest = 0;
  for (int64_t dim : dims) {
    if (dim < lowest || dim >= rankOf(tensor)) {
      return op->emitOpError() << "needs increasing dimensions in [0, " << rankOf(tensor)
                               << "), but has " << listText(dims);
    }
    lowest = dim + 1;
  }
  return success();
}

}  // namespace meshwright::nn
