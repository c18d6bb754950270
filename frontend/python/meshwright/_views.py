"""A write to a slice, a transpose or a reshape goes on to the tensor that it was taken from."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from meshwright._creation import arange
from meshwright._errors import error
from meshwright._indexing import with_items
from meshwright._tracing import View, call_all

if TYPE_CHECKING:
    from meshwright._tensor import Tensor


def _read(view: View, base: Tensor) -> Tensor:
    if view.function == "diagonal":
        return base.diagonal(*view.settings)
    return call_all(view.function, base, *view.settings)[view.position]


def _index(view: View, rank: int) -> tuple[slice, ...]:
    index = [slice(None)] * rank
    if view.function == "split":
        sizes, dim = view.settings
        start = sum(sizes[: view.position])
        index[dim] = slice(start, start + sizes[view.position])
    else:
        for dim, start, stop, step in view.settings[0]:
            index[dim] = slice(start, stop, step)
    return tuple(index)


def _put(view: View, base: Tensor, part: Tensor) -> Tensor:
    """What `base` is once `part` has taken the place of its view."""
    if view.function == "permute":
        return part.permute(np.argsort([dim % base.ndim for dim in view.settings[0]]).tolist())
    if view.function in ("slice", "split"):
        return with_items(base, _index(view, base.ndim), part)
    if view.function == "diagonal":
        places = _read(view, arange(base.numel()).reshape(base.shape))
        return base.reshape(-1).index_put((places,), part).reshape(base.shape)
    return part.reshape(base.shape)


def is_in_order(x: Tensor) -> bool:
    """Whether PyTorch and NumPy would be sure to hold it row by row, with no gaps."""
    if x._view is None:
        return True
    base = x._view.base
    if x._view.function in ("permute", "diagonal"):
        return False
    is_cut = x._view.function in ("slice", "split")
    if is_cut and (
        x.shape[1:] != base.shape[1:] or _index(x._view, x.ndim)[0].step not in (None, 1)
    ):
        return False
    return is_in_order(base)


def write(x: Tensor, change: Callable[[Tensor], Tensor]) -> None:
    """Makes `x` what `change` makes of it, and likewise its part of what it is a view of."""
    view = x._view
    if view is None:
        x._become(change(x))
        return
    if view.function == "reshape" and not is_in_order(view.base):
        before, after = ([size for size in y.shape if size != 1] for y in (view.base, x))
        if before != after:
            raise error(
                "this writes to a reshape of a slice or a transpose, which may be a copy or not; "
                "write to the original tensor, or to a clone() of the reshape"
            )
    write(view.base, lambda base: _put(view, base, change(_read(view, base))))
    x._become(_read(view, view.base))
    x._view = view
