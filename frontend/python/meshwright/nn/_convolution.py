"""Convolutions and their transposes."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from meshwright._arguments import Dims, per_dimension
from meshwright._errors import error
from meshwright._tensor import Tensor
from meshwright._tracing import TensorLike
from meshwright.nn import functional
from meshwright.nn._layers import scaled_uniform
from meshwright.nn._module import Layer


class _Kernel(Layer):
    _rank: ClassVar[int]

    def _make(
        self,
        channels: tuple[int, int],
        kernel_size: Dims,
        groups: int,
        biases: int | None,
        dtype: Any,
    ) -> None:
        if groups < 1 or any(count % groups for count in channels):
            raise error(f"the channels, {list(channels)}, do not divide into {groups} groups")
        self.kernel_size, self.groups = per_dimension(kernel_size, self._rank), groups
        shape = [channels[0], channels[1] // groups, *self.kernel_size]
        fan_in = math.prod(shape[1:])
        self.weight = scaled_uniform(shape, fan_in, dtype)
        self.bias = None if biases is None else scaled_uniform([biases], fan_in, dtype)


class _Conv(_Kernel):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Dims,
        stride: Dims = 1,
        padding: Dims | str = 0,
        dilation: Dims = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        dtype: Any = None,
    ) -> None:
        self._make(
            (out_channels, in_channels), kernel_size, groups, out_channels if bias else None, dtype
        )
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.padding_mode = padding_mode

    def _margins(self) -> list[int]:
        if isinstance(self.padding, str):
            pairs = zip(per_dimension(self.dilation, self._rank), self.kernel_size, strict=True)
            totals = [gap * (size - 1) * (self.padding == "same") for gap, size in pairs]
        else:
            totals = [2 * margin for margin in per_dimension(self.padding, self._rank)]
        return [part for total in reversed(totals) for part in (total // 2, total - total // 2)]

    def forward(self, x: TensorLike) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            x, padding = functional.pad(x, self._margins(), self.padding_mode), 0
        conv = (functional.conv1d, functional.conv2d, functional.conv3d)[self._rank - 1]
        return conv(x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class _ConvTranspose(_Kernel):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Dims,
        stride: Dims = 1,
        padding: Dims = 0,
        output_padding: Dims = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Dims = 1,
        *,
        dtype: Any = None,
    ) -> None:
        self._make(
            (in_channels, out_channels), kernel_size, groups, out_channels if bias else None, dtype
        )
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.output_padding = output_padding

    def forward(self, x: TensorLike) -> Tensor:
        by_rank = (
            functional.conv_transpose1d,
            functional.conv_transpose2d,
            functional.conv_transpose3d,
        )
        settings = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return by_rank[self._rank - 1](x, self.weight, self.bias, *settings)


class Conv1d(_Conv):
    _rank = 1


class Conv2d(_Conv):
    _rank = 2


class Conv3d(_Conv):
    _rank = 3


class ConvTranspose1d(_ConvTranspose):
    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    _rank = 3
