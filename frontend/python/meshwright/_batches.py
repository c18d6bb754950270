"""The arguments of a step, as the inputs of a program and as what is fixed while tracing."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from meshwright._arrays import Array, DType, as_array, dtype_of, is_array, is_meta, like_meta
from meshwright._errors import error
from meshwright._sharding import Mark, ShardedArray
from meshwright._state import Variable
from meshwright._tracing import Traced
from meshwright._trees import map_with_paths


class Input(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: DType
    mark: Mark | None
    rows: range | None


class Batch(NamedTuple):
    """`arguments` and `keywords` have an Input in place of each array."""

    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    key: Hashable
    arrays: dict[str, Array]


class Signature:
    """Inputs are named after the function's parameters: "x", or "batch.0" inside a tuple."""

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            parameters = inspect.signature(getattr(function, "forward", function)).parameters
        except (TypeError, ValueError):
            self._names = []
            return
        kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        self._names = [name for name, entry in parameters.items() if entry.kind in kinds]

    def bind(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any], batch_size: int | None = None
    ) -> Batch:
        """With `batch_size`, dimension 0 of each array holds many batches of that size."""
        arrays: dict[str, Array] = {}
        key: list[object] = [len(arguments)]

        def describe(name: str, value: Any) -> Any:
            mark = rows = None
            if isinstance(value, ShardedArray):
                value, mark, rows = value._array, value._mark, value._rows
            elif not (is_array(value) or isinstance(value, float)):
                key.append(_fixed(name, value))
                return value
            if is_meta(value):
                array = like_meta(value)
            else:
                arrays[name] = array = as_array(value)
            shape = array.shape if batch_size is None else _batch_shape(name, array, batch_size)
            key.append(found := Input(name, shape, dtype_of(value, array), mark, rows))
            return _Leaf(found)

        names = self._names + [f"input_{n}" for n in range(len(self._names), len(arguments))]
        described = tuple(
            map_with_paths(describe, *pair) for pair in zip(arguments, names, strict=False)
        )
        named = {name: map_with_paths(describe, value, name) for name, value in keywords.items()}
        return Batch(described, named, tuple(key), arrays)


class _Leaf:
    """Hides that an Input is a tuple."""

    def __init__(self, found: Input) -> None:
        self.input = found


def with_inputs(batch: Batch, make: Callable[[Input], Any]) -> tuple[Any, Any]:
    """The arguments and the keywords, with `make(input)` in place of each array."""
    filled = map_with_paths(
        lambda _, leaf: make(leaf.input) if isinstance(leaf, _Leaf) else leaf,
        (batch.arguments, batch.keywords),
    )
    return filled[0], filled[1]


def _fixed(name: str, value: object) -> object:
    if isinstance(value, Variable):
        return name, id(value)
    if isinstance(value, Traced):
        raise error(f"'{name}' is a tensor of a finished trace; pass a NumPy array")
    if not isinstance(value, Hashable):
        raise error(f"'{name}' is a {type(value).__name__}; pass arrays, or hashable settings")
    return name, type(value), value


def _batch_shape(name: str, array: Array, batch_size: int) -> tuple[int, ...]:
    if array.ndim == 0:
        return ()
    if batch_size < 1 or len(array) < batch_size or len(array) % batch_size:
        raise error(
            f"'{name}' has {len(array)} rows, which do not make whole batches of {batch_size}; "
            "cut or pad it"
        )
    return (batch_size, *np.shape(array)[1:])
