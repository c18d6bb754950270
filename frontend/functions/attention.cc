#include "dialects/nn/ops/attention.h"

#include <cmath>

#include "frontend/functions/broadcasting.h"
#include "frontend/functions/products.h"
#include "frontend/functions/shapes.h"

namespace meshwright::fn {
namespace {

/// Repeats each head of `x` for the run of `query`'s heads that share it.
Result sharedByHeads(Tensor x, Tensor query) {
  if (x.rank() < 3 || query.rank() < 3) return x;
  const int64_t own = x.shape().drop_back(2).back();
  const int64_t heads = query.shape().drop_back(2).back();
  if (own == heads || own == 1 || heads == 1) return x;
  if (own != 0 && heads % own == 0) return repeatInterleave(x, heads / own, -3);
  return refuse(x, "{0} query heads cannot share {1} key or value heads", heads, own);
}

/// The query, the key and the value, with the same leading dimensions.
FailureOr<Tensors> withCommonBatch(Tensors operands) {
  Shape batch;
  for (Tensor& x : operands) {
    MW_TRY(x, sharedByHeads(x, operands[0]));
    MW_TRY(batch, commonShape(x, batch, x.shape().drop_back(2)));
  }
  for (Tensor& x : operands) x = broadcastTo(x, joined(batch, x.shape().take_back(2)));
  return operands;
}

Result addedMask(Tensor mask, RankedTensorType scores) {
  if (isBool(mask)) {
    const Tensor zeros = mask.builder().fill(mask.type().clone(scores.getElementType()), 0);
    mask = select(mask, zeros, -kInfinity);
  }
  return stretch(convert(mask, scores.getElementType()), scores.getShape());
}

}  // namespace

Result attention(Tensor query, Tensor key, Tensor value, const AttentionOptions& options) {
  if (failed(checkFloat(query, "the queries"))) return failure();
  if (std::min({query.rank(), key.rank(), value.rank()}) < 2 ||
      query.shape().back() != key.shape().back() ||
      key.shape().drop_back().back() != value.shape().drop_back().back()) {
    return refuse(query,
                  "attention needs queries [..., L, E], keys [..., S, E] and values [..., S, V], "
                  "not {0}, {1} and {2}",
                  listText(query.shape()), listText(key.shape()), listText(value.shape()));
  }
  const Type element = query.elementType();
  MW_TRY(const Tensors operands,
         withCommonBatch({query, convert(key, element), convert(value, element)}));
  const auto withColumns = [&](int64_t count) {
    return query.type().clone(joined(operands[0].shape().drop_back(), count));
  };
  const RankedTensorType scores = withColumns(key.shape().drop_back().back());
  if (failed(checkShape(query, scores.getShape()))) return failure();
  Tensor mask;
  if (options.mask) {
    MW_TRY(mask, addedMask(options.mask, scores));
  }
  Builder& builder = query.builder();
  const double scale = options.scale.value_or(1 / std::sqrt(query.shape().back()));
  const Attention whole{.query = operands[0],
                        .key = operands[1],
                        .value = operands[2],
                        .mask = mask,
                        .scale = scale,
                        .causal = options.causal,
                        .zeroNans = static_cast<bool>(mask)};
  if (!options.onWeights) return whole.build(builder, withColumns(value.shape().back()));
  const Tensor weights = whole.weights(builder);
  MW_TRY(const Tensor changed, options.onWeights(weights));
  return matmul(changed, operands[2]);
}

}  // namespace meshwright::fn
