"""Padding, convolutions and pools, with PyTorch's arguments. `nn.functional` has them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from meshwright._arguments import Dims, integers, per_dimension
from meshwright._errors import error
from meshwright._tensor import Tensor
from meshwright._tracing import TensorLike, as_tensor, call, optional

# In the order of the C++ enumerations.
_PAD_MODES = ("constant", "replicate", "reflect", "circular")
_LISTED, _SAME = 0, 1


def pad(
    input: TensorLike, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """`pad` has what goes before and after each dimension, from the last one backward."""
    x = as_tensor(input)
    if mode not in _PAD_MODES or len(pad) % 2:
        raise error(f"pad takes pairs of numbers, and a mode among {', '.join(_PAD_MODES)}")
    margins = [(-1 - dim, pad[2 * dim], pad[2 * dim + 1]) for dim in range(len(pad) // 2)]
    filler = as_tensor(value, x.dtype) if value else None
    return call("pad", x, margins, _PAD_MODES.index(mode), filler)


def _window(stride: Dims | None, dilation: Dims, padding: Dims | str) -> tuple[Any, ...]:
    strides = () if stride is None else integers(stride)
    if not isinstance(padding, str):
        return strides, integers(dilation), integers(padding), (), _LISTED
    if padding.lower() not in ("same", "valid"):
        raise error(f"padding is numbers, 'same' or 'valid', not {padding!r}")
    return strides, integers(dilation), (), (), _SAME if padding.lower() == "same" else _LISTED


def _kernel(weight: TensorLike, rank: int) -> Tensor:
    weight = as_tensor(weight)
    if weight.ndim != rank + 2:
        raise error(f"the weight has the shape {list(weight.shape)}, and needs {rank + 2} sizes")
    return weight


def _conv(rank: int) -> Callable[..., Tensor]:
    def conv(
        input: TensorLike,
        weight: TensorLike,
        bias: TensorLike | None = None,
        stride: Dims = 1,
        padding: Dims | str = 0,
        dilation: Dims = 1,
        groups: int = 1,
    ) -> Tensor:
        window = _window(stride, dilation, padding)
        return call("conv", as_tensor(input), _kernel(weight, rank), optional(bias), window, groups)

    return conv


def _conv_transpose(rank: int) -> Callable[..., Tensor]:
    def conv_transpose(
        input: TensorLike,
        weight: TensorLike,
        bias: TensorLike | None = None,
        stride: Dims = 1,
        padding: Dims = 0,
        output_padding: Dims = 0,
        groups: int = 1,
        dilation: Dims = 1,
    ) -> Tensor:
        tensors = as_tensor(input), _kernel(weight, rank), optional(bias)
        window = _window(stride, dilation, padding)
        return call("conv_transpose", *tensors, window, groups, integers(output_padding), ())

    return conv_transpose


def _max_pool(rank: int) -> Callable[..., Any]:
    def max_pool(
        input: TensorLike,
        kernel_size: Dims,
        stride: Dims | None = None,
        padding: Dims = 0,
        dilation: Dims = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        kernel, window = per_dimension(kernel_size, rank), _window(stride, dilation, padding)
        arguments = as_tensor(input), kernel, window, bool(ceil_mode)
        maxima = call("max_pool", *arguments)
        return (maxima, call("max_pool_indices", *arguments)) if return_indices else maxima

    return max_pool


def _avg_pool(rank: int) -> Callable[..., Tensor]:
    def avg_pool(
        input: TensorLike,
        kernel_size: Dims,
        stride: Dims | None = None,
        padding: Dims = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        kernel, window = per_dimension(kernel_size, rank), _window(stride, (), padding)
        settings = bool(ceil_mode), bool(count_include_pad), divisor_override
        return call("avg_pool", as_tensor(input), kernel, window, *settings)

    return avg_pool


def _lp_pool(rank: int) -> Callable[..., Tensor]:
    def lp_pool(
        input: TensorLike,
        norm_type: float,
        kernel_size: Dims,
        stride: Dims | None = None,
        ceil_mode: bool = False,
    ) -> Tensor:
        kernel, window = per_dimension(kernel_size, rank), _window(stride, (), 0)
        return call("lp_pool", as_tensor(input), norm_type, kernel, window, bool(ceil_mode))

    return lp_pool


def _adaptive(name: str, rank: int) -> Callable[..., Tensor]:
    def adaptive_pool(input: TensorLike, output_size: int | Sequence[int | None]) -> Tensor:
        x = as_tensor(input)
        wanted: Any = output_size
        if isinstance(output_size, Sequence):
            kept = x.shape[-len(output_size) :]
            wanted = [a if b is None else b for a, b in zip(kept, output_size, strict=False)]
        return call(name, x, per_dimension(wanted, rank))

    return adaptive_pool


conv1d, conv2d, conv3d = map(_conv, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_conv_transpose, (1, 2, 3))
max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, (1, 2, 3))
lp_pool1d, lp_pool2d, lp_pool3d = map(_lp_pool, (1, 2, 3))
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = (
    _adaptive("adaptive_avg_pool", rank) for rank in (1, 2, 3)
)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = (
    _adaptive("adaptive_max_pool", rank) for rank in (1, 2, 3)
)
