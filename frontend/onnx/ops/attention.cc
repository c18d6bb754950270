// Attention and rotary embeddings as single operators, from opset 23.
#include "frontend/functions/products.h"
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
  MW_TRY(const Tensor query, byHeads(node, 0, "q_num_heads"));
  MW_TRY(const Tensor key, byHeads(node, 1, "kv_num_heads"));
  MW_TRY(const Tensor value, byHeads(node, 2, "kv_num_heads"));
  fn::AttentionOptions options{.mask = node.input(3), .causal = node.flag("is_causal")};
  if (node.has("scale")) options.scale = node.number("scale", 1);
  MW_TRY(const Tensor mixed, fn::attention(query, key, value, options));
  if (node.input(0).rank() == 4) return mixed;
  const ArrayRef<int64_t> shape = mixed.shape();
  return reshape(moveDim(mixed, 1, 2), {shape[0], shape[2], shape[1] * shape[3]});
}

}  // namespace

Converters attentionConverters() {
  return {{"Attention", convertAttention},
          {"LinearAttention", Node::expandDefinition},
          {"RotaryEmbedding", Node::expandDefinition}};
}

}  // namespace meshwright::onnx_import
