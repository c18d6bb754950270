// Gives a matmul's result a few more columns if its rows would not start on 16-byte boundaries, as
// with 50257 classes. cuBLASLt's tensor-core kernels need that, and so do 128-bit loads. The ops
// that follow work on the longer rows. What the added columns hold is arbitrary and has no effect.
#include "dialects/exec/ops.h"
#include "passes/codegen/cuda/passes.h"
#include "passes/model.h"

namespace meshwright {
namespace {

using nn::Tensor;

/// In elements. Long rows can afford to start on a cache line.
constexpr int64_t kRowAlignment = 8;
constexpr int64_t kLongAlignment = 64;
constexpr int64_t kShortestRow = 256;
constexpr int64_t kRowWorthPadding = 4096;
/// How many ops back an operand is made again with longer rows.
constexpr int kDeepestCopy = 24;

int64_t columnsOf(Value tensor) { return rankOf(tensor) == 0 ? 1 : shapeOf(tensor).back(); }

int64_t paddedLength(int64_t columns) {
  return static_cast<int64_t>(
      llvm::alignTo(columns, columns < kRowWorthPadding ? kRowAlignment : kLongAlignment));
}

RankedTensorType paddedType(Value tensor) {
  Shape shape(shapeOf(tensor));
  shape.back() = paddedLength(shape.back());
  return typeOf(tensor).clone(shape);
}

/// A matmul's access to `tensor`, once its rows are padded; nothing if it runs across rows.
std::optional<Shape> paddedAccess(Value tensor, ArrayRef<int64_t> listed,
                                  const exec::MatrixAccess& matrix) {
  const int64_t columns = columnsOf(tensor);
  const Shape extents = nn::joined(nn::joined({2}, matrix.sizes), {matrix.rows, matrix.columns});
  Shape access;
  int64_t lastColumn = 0;
  for (auto [step, extent] : llvm::zip_equal(listed, extents)) {
    lastColumn += step % columns * (extent - 1);
    access.push_back((step / columns * paddedLength(columns)) + (step % columns));
  }
  return lastColumn < columns ? std::optional(access) : std::nullopt;
}

bool hasAlignedRows(ArrayRef<int64_t> access) {
  return std::max(access.back(), access.drop_back().back()) % kRowAlignment == 0;
}

bool keepsRows(Operation* op) {
  return isa<nn::ReshapeOp, exec::AgainOp>(op) &&
         columnsOf(op->getResult(0)) == columnsOf(op->getOperand(0));
}

bool worksOnElements(Operation* op) {
  return isa<nn::Elementwise>(op) && !isa<nn::CheckIndexOp>(op);
}

class RowPadding {
 public:
  void visit(Operation* op) {
    if (auto matmul = dyn_cast<exec::MatmulOp>(op)) return visitMatmul(matmul);
    if (llvm::none_of(op->getOperands(), [&](Value each) { return padded_.contains(each); }))
      return;
    if (auto reduction = dyn_cast<nn::ReduceOp>(op)) return visitReduction(reduction);
    if (!worksOnElements(op) && !keepsRows(op)) return;
    if (const Value result = copyPadded(op, kDeepestCopy)) replace(op->getResult(0), result);
  }

 private:
  void visitMatmul(exec::MatmulOp op) {
    const std::array<exec::MatrixAccess, 3> matrices = op.getAccesses();
    const auto readPadded = [&](OpOperand& operand, ArrayRef<int64_t> listed) {
      const Value source = padded_.lookup(operand.get());
      const std::optional<Shape> access =
          source ? paddedAccess(operand.get(), listed, matrices[operand.getOperandNumber()])
                 : std::nullopt;
      if (access) operand.set(source);
      return access.value_or(Shape(listed));
    };
    op.setLhsAccess(readPadded(op.getLhsMutable(), op.getLhsAccess()));
    op.setRhsAccess(readPadded(op.getRhsMutable(), op.getRhsAccess()));

    const int64_t columns = columnsOf(op);
    if (columns != matrices[2].columns || columns < kShortestRow || columns % kRowAlignment == 0 ||
        op.getType().getElementType().isF64() || !hasAlignedRows(op.getLhsAccess()) ||
        !hasAlignedRows(op.getRhsAccess())) {
      return;
    }
    const std::optional<Shape> access = paddedAccess(op, op.getResultAccess(), matrices[2]);
    if (!access) return;
    auto longer = cast<exec::MatmulOp>(OpBuilder(op).clone(*op));
    longer.setResultAccess(*access);
    longer.getResult().setType(paddedType(op));
    replace(op, longer);
  }

  void visitReduction(nn::ReduceOp op) {
    nn::Builder builder(op);
    const Tensor input = builder(padded_.at(op.getInput()));
    const int64_t last = input.rank() - 1;
    if (!llvm::is_contained(op.getDims(), last)) {
      return replace(op, reduce(op.getKind(), input, op.getDims()));
    }
    const Tensor column = builder.iota(input.shape(), last);
    const Tensor isReal = column < column.filled(static_cast<double>(columnsOf(op.getInput())));
    const Tensor identity =
        builder.fill(input.shape(), nn::identityOf(op.getKind(), input.elementType()));
    op.getInputMutable().set(select(isReal, input, identity));
  }

  /// From here on, `value` is the first columns of `longer`.
  void replace(Value value, Value longer) {
    nn::Builder builder(value.getDefiningOp());
    const Value own = sliceDim(builder(longer), rankOf(value) - 1, 0, columnsOf(value));
    value.replaceAllUsesWith(own);
    padded_[own] = longer;
  }

  /// `op` on longer rows; null if an operand cannot have them for free.
  Value copyPadded(Operation* op, int depth) {
    IRMapping operands;
    auto repeat = dyn_cast<nn::BroadcastOp>(op);
    if (!repeat || llvm::is_contained(repeat.getDims(), rankOf(repeat) - 1)) {
      for (const Value operand : op->getOperands()) {
        const Value longer = lengthen(operand, depth - 1);
        if (!longer) return nullptr;
        operands.map(operand, longer);
      }
    }
    Value result = OpBuilder(op).clone(*op, operands)->getResult(0);
    result.setType(paddedType(result));
    return result;
  }

  Value lengthen(Value value, int depth) {
    if (const Value known = padded_.lookup(value)) return known;
    if (const auto known = copies_.find(value); known != copies_.end()) return known->second;
    Operation* op = value.getDefiningOp();
    Value longer;
    if (depth > 0 && (worksOnElements(op) || keepsRows(op) ||
                      isa<nn::BroadcastOp, nn::FillOp, nn::IotaOp>(op))) {
      longer = copyPadded(op, depth);
    }
    if (!longer && rankOf(value) == 1) {
      nn::Builder builder(op);
      builder.setInsertionPointAfter(op);
      longer = pad(builder(value), paddedType(value).getShape(), {0}, {1});
    }
    return copies_[value] = longer;
  }

  DenseMap<Value, Value> padded_;  // What follows from a padded matmul.
  DenseMap<Value, Value> copies_;  // Of other operands; null where there is none.
};

}  // namespace

LogicalResult padRows(ModuleOp module) {
  for (exec::TaskOp task : exec::tasksOf(module)) {
    RowPadding padding;
    for (Operation* op : opsOf(*task.getBody())) padding.visit(op);
    eraseDeadOps(*task.getBody());
  }
  return success();
}

}  // namespace meshwright
