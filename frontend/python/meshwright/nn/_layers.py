"""Linear layers, embeddings and normalizations. They start as PyTorch's do."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from meshwright._arguments import Dims, integers
from meshwright._errors import error
from meshwright._state import Buffer, Parameter
from meshwright._tensor import Tensor
from meshwright._tracing import TensorLike
from meshwright.nn import functional, init
from meshwright.nn._module import Layer


def scaled_uniform(shape: Sequence[int], fan_in: int, dtype: Any) -> Parameter:
    bound = 1 / math.sqrt(fan_in) if fan_in > 0 else 0
    return init.uniform_(Parameter.zeros(shape, dtype), -bound, bound)


def _filled(shape: Dims, value: float, dtype: Any, wanted: bool) -> Parameter | None:
    return init.constant_(Parameter.zeros(shape, dtype), value) if wanted else None


class Linear(Layer):
    """Its weight is [out, in]."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, dtype: Any = None
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight = scaled_uniform([out_features, in_features], in_features, dtype)
        self.bias = scaled_uniform([out_features], in_features, dtype) if bias else None

    def forward(self, x: TensorLike) -> Tensor:
        return functional.linear(x, self.weight, self.bias)


class Embedding(Layer):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: Any = None,
    ) -> None:
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_idx
        self.weight = init.normal_(Parameter.zeros([num_embeddings, embedding_dim], dtype))
        if padding_idx is not None:
            if not -num_embeddings <= padding_idx < num_embeddings:
                raise error(f"padding_idx {padding_idx} is not among {num_embeddings} rows")
            table = self.weight.numpy()
            table[padding_idx] = 0
            self.weight.set_value(table)

    def forward(self, ids: TensorLike) -> Tensor:
        return functional.embedding(ids, self.weight, self.padding_idx)


class LayerNorm(Layer):
    def __init__(
        self,
        normalized_shape: Dims,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape, self.eps = integers(normalized_shape), eps
        self.weight = _filled(normalized_shape, 1, dtype, elementwise_affine)
        self.bias = _filled(normalized_shape, 0, dtype, elementwise_affine and bias)

    def forward(self, x: TensorLike) -> Tensor:
        return functional.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Layer):
    def __init__(
        self,
        normalized_shape: Dims,
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape, self.eps = integers(normalized_shape), eps
        self.weight = _filled(normalized_shape, 1, dtype, elementwise_affine)

    def forward(self, x: TensorLike) -> Tensor:
        return functional.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(Layer):
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        self.num_groups, self.eps = num_groups, eps
        self.weight = _filled(num_channels, 1, dtype, affine)
        self.bias = _filled(num_channels, 0, dtype, affine)

    def forward(self, x: TensorLike) -> Tensor:
        return functional.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class BatchNorm(Layer):
    """For [batch, channels, ...]. Its statistics are the whole batch's, however that is split."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        self.eps, self.momentum = eps, momentum
        self.weight = _filled(num_features, 1, dtype, affine)
        self.bias = _filled(num_features, 0, dtype, affine)
        self.running_mean = Buffer.zeros(num_features, dtype)
        self.running_var = init.ones_(Buffer.zeros(num_features, dtype))
        self.num_batches_tracked = Buffer.zeros((), "int64")

    def forward(self, x: TensorLike) -> Tensor:
        if training := self._mode():
            self.num_batches_tracked.assign(self.num_batches_tracked + 1)
        state = self.running_mean, self.running_var, self.weight, self.bias
        return functional.batch_norm(x, *state, training, self.momentum, self.eps)


class PReLU(Layer):
    def __init__(self, num_parameters: int = 1, init: float = 0.25, *, dtype: Any = None) -> None:
        self.weight = Parameter.zeros(num_parameters, dtype)
        self.weight._start_as(init)

    def forward(self, x: TensorLike) -> Tensor:
        return functional.prelu(x, self.weight)
