// The rewrites of `recognize`, and what they share.
#pragma once

#include "dialects/nn/ops.h"

namespace meshwright::nn {

// Each gives a value that equals the op's result; or null, having built nothing.
Value recognizeBatchTranspose(ReshapeOp op, Builder& builder);
Value recognizeDecidedComparison(CompareOp op, Builder& builder);
Value recognizeAttention(DotOp op, Builder& builder);
/// Also with dropout, whose op it takes over, and with keys hidden by a select. It is not for a
/// pattern driver, nor for the body of a `local_map`, where dropout follows its operand's ranks.
Value recognizeAttentionInAnyForm(DotOp op, Builder& builder);
Value recognizeAttentionMask(AttentionOp op, Builder& builder);
Value recognizeRmsNorm(Operation* op, Builder& builder);
Value recognizeLayerNorm(RmsNormOp op, Builder& builder);
Value recognizeGelu(Operation* op, Builder& builder);
Value recognizeCrossEntropy(GatherOp op, Builder& builder);
Value recognizeIgnoredLabel(SelectOp op, Builder& builder);

/// Whether `found` is `expected`, but for a few roundings in the element type of `tensor`.
bool isClose(double found, double expected, Value tensor);

/// `tensor` times `factor`.
struct Scaled {
  Value tensor;
  double factor = 1;
};

/// Takes multiplications and divisions by a number off `tensor`.
Scaled withoutScale(Value tensor);

}  // namespace meshwright::nn
