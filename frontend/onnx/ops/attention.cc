// Attention and rotary embeddings as single operators, from opset 23.
#include <cmath>

#include "frontend/onnx/ops/table.h"

namespace meshwright::onnx_import {
namespace {

/// Input `i` as [batch, heads, positions, features]. If it is [batch, positions, width], the
/// attribute `headCount` says how many heads it holds.
Result byHeads(Node& node, int i, StringRef headCount) {
  const Tensor x = node.input(i);
  if (x.rank() == 4) return x;
  const int64_t heads = node.integer(headCount);
  if (x.rank() != 3 || heads <= 0 || x.shape()[2] % heads != 0) {
    return node.invalid("it cannot find {0} heads in {1}", heads, listText(x.shape()));
  }
  return moveDim(reshape(x, {x.shape()[0], x.shape()[1], heads, x.shape()[2] / heads}), 2, 1);
}

/// Repeats each head for the run of query heads that share it.
Result sharedByHeads(Node& node, int i, int64_t heads) {
  MW_TRY(const Tensor x, byHeads(node, i, "kv_num_heads"));
  Shape shape(x.shape());
  if (shape[1] == heads) return x;
  if (shape[1] == 0 || heads % shape[1] != 0) {
    return node.invalid("{0} query heads cannot share {1} key or value heads", heads, shape[1]);
  }
  const Tensor copies = spread(x, {shape[0], shape[1], heads / shape[1], shape[2], shape[3]}, 2);
  shape[1] = heads;
  return reshape(copies, shape);
}

/// Whether the node asks for more than nn.attention does: a cache, a cap, or its scores.
bool needsDefinition(Node& node) {
  const Tensor keys = node.input(1);
  const Tensor mask = node.input(3);
  const bool maskIsShort = mask && mask.rank() > 0 && keys.rank() > 1 && node.opset() > 23 &&
                           mask.shape().back() < keys.shape().drop_back().back();
  return maskIsShort || node.input(4) || node.input(5) || node.input(6) ||
         node.number("softcap", 0) != 0 || node.wantsOutput(1) || node.wantsOutput(2) ||
         node.wantsOutput(3);
}

Result convertAttention(Node& node) {
  if (needsDefinition(node)) return Node::expandDefinition(node);
  Builder& builder = node.builder();
  MW_TRY(const Tensor query, byHeads(node, 0, "q_num_heads"));
  MW_TRY(const Tensor key, sharedByHeads(node, 1, query.shape()[1]));
  MW_TRY(const Tensor value, sharedByHeads(node, 2, query.shape()[1]));
  Shape shape(query.shape());

  Tensor mask = node.input(3);
  const bool hasMask = static_cast<bool>(mask);
  if (hasMask) {
    if (mask.elementType().isInteger(1)) {
      const Tensor zeros = builder.fill(mask.type().clone(query.elementType()), 0);
      mask = select(mask, zeros, -std::numeric_limits<double>::infinity());
    }
    shape.back() = key.shape()[2];
    MW_TRY(mask, node.stretch(convert(mask, query.elementType()), shape));
  }
  const double scale = node.number("scale", 1 / std::sqrt(query.shape().back()));
  shape.back() = value.shape().back();
  const Tensor mixed = builder.make<AttentionOp>(
      query.type().clone(shape), query, key, convert(value, query.elementType()), mask,
      APFloat(scale), node.flag("is_causal"), /*zero_nans=*/hasMask);
  if (node.input(0).rank() == 4) return mixed;
  return reshape(moveDim(mixed, 1, 2), {shape[0], shape[2], shape[1] * shape[3]});
}

}  // namespace

Converters attentionConverters() {
  return {{"Attention", convertAttention}, {"RotaryEmbedding", Node::expandDefinition}};
}

}  // namespace meshwright::onnx_import
