"""Multi-head attention, with the parameters of PyTorch's."""

from __future__ import annotations

import math
from typing import Any

from meshwright._creation import zeros
from meshwright._errors import error
from meshwright._state import Parameter
from meshwright._tensor import Tensor
from meshwright._tracing import TensorLike, as_tensor, call_all
from meshwright.nn import functional, init
from meshwright.nn._layers import Linear
from meshwright.nn._module import Layer


def _added_to_scores(mask: TensorLike, dtype: Any) -> Tensor:
    """Here, unlike in scaled_dot_product_attention, true hides a key."""
    mask = as_tensor(mask)
    if mask.is_floating_point():
        return mask.astype(dtype)
    return zeros(mask.shape, dtype=dtype).masked_fill(mask, -math.inf)


class MultiheadAttention(Layer):
    """`Shard(0, split_factor=3)` on `in_proj_weight` and `in_proj_bias` splits it by heads."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        dtype: Any = None,
    ) -> None:
        if num_heads < 1 or embed_dim % num_heads:
            raise error(f"{embed_dim} features do not divide into {num_heads} heads")
        self.embed_dim, self.num_heads = embed_dim, num_heads
        self.dropout, self.batch_first = dropout, batch_first
        widths = (embed_dim, kdim or embed_dim, vdim or embed_dim)
        self.in_proj_weight: Parameter | None = None
        if len(set(widths)) == 1:
            fused = Parameter.zeros([3 * embed_dim, embed_dim], dtype)
            self.in_proj_weight = init.xavier_uniform_(fused)
        else:
            for letter, width in zip("qkv", widths, strict=True):
                weight = init.xavier_uniform_(Parameter.zeros([embed_dim, width], dtype))
                setattr(self, f"{letter}_proj_weight", weight)
        self.in_proj_bias = Parameter.zeros(3 * embed_dim, dtype) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, dtype=dtype)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def _project(self, inputs: list[Tensor]) -> list[Tensor]:
        fused, bias = self.in_proj_weight, self.in_proj_bias
        if fused is not None and inputs[0] is inputs[1] is inputs[2]:
            return list(functional.linear(inputs[0], fused, bias).chunk(3, -1))
        apart = (getattr(self, f"{letter}_proj_weight") for letter in "qkv")
        weights = apart if fused is None else fused.chunk(3)
        return list(
            map(functional.linear, inputs, weights, [None] * 3 if bias is None else bias.chunk(3))
        )

    def forward(
        self,
        query: TensorLike,
        key: TensorLike,
        value: TensorLike,
        key_padding_mask: TensorLike | None = None,
        need_weights: bool = True,
        attn_mask: TensorLike | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        projected = self._project([as_tensor(x) for x in (query, key, value)])
        positions = 1 if self.batch_first and projected[0].ndim == 3 else 0
        q, k, v = (x.unflatten(-1, (self.num_heads, -1)).movedim(positions, -2) for x in projected)
        mask = None if attn_mask is None else _added_to_scores(attn_mask, q.dtype)
        if mask is not None and mask.ndim == 3:
            mask = mask.reshape(*q.shape[:-2], *mask.shape[1:])
        if key_padding_mask is not None:
            padding = _added_to_scores(key_padding_mask, q.dtype)[..., None, None, :]
            mask = padding if mask is None else mask + padding
        rate, weights = self.dropout * self._is_training(), None
        if need_weights:
            mixed, weights = call_all(
                "attention_with_weights", q, k, v, mask, bool(is_causal), rate
            )
            weights = weights.mean(-3) if average_attn_weights else weights
        else:
            mixed = functional.scaled_dot_product_attention(q, k, v, mask, rate, is_causal)
        return self.out_proj(mixed.movedim(-2, positions).flatten(-2)), weights
