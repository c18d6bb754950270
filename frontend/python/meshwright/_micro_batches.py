"""The forms in which a pipeline's data may come, and the whole batch that each stands for."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from meshwright._arrays import Array, as_array, is_array
from meshwright._errors import error
from meshwright._pipeline import check_rows
from meshwright._sharding import ShardedArray
from meshwright._trees import named_leaves, rebuilt

_HALVES = ("inputs", "labels")


def whole_batch(data: Any, count: int, equal: bool) -> tuple[Any, Any]:
    """The inputs and the labels, with arrays that hold `count` micro-batches one after another.
    If `equal`, those must be of one size."""
    if callable(data):
        data = data()
    if isinstance(data, Iterator):
        pairs = [_pair(item, "an item of the iterator") for item in itertools.islice(data, count)]
        if len(pairs) < count:
            raise error(f"the iterator ended after {len(pairs)} of the {count} micro-batches")
        data = [list(half) for half in zip(*pairs, strict=True)]
    inputs, labels = _pair(data, "the data")
    batch = _whole(inputs, _HALVES[0], count), _whole(labels, _HALVES[1], count)
    for path, array in named_leaves(dict(zip(_HALVES, batch, strict=True))):
        if equal and array is not None:
            check_rows(path, array.shape, count)
    return batch


def _pair(data: Any, subject: str) -> tuple[Any, Any]:
    if isinstance(data, tuple | list) and len(data) == len(_HALVES):
        return data[0], data[1]
    size = f" of {len(data)} items" if isinstance(data, tuple | list) else ""
    raise error(
        f"{subject} is a {type(data).__name__}{size}; a pipeline takes a pair (inputs, labels), an "
        "iterator of a pair for each micro-batch, such as iter(loader), or a function that gives "
        "either"
    )


def _whole(value: Any, path: str, count: int) -> Any:
    if isinstance(value, list):
        return _joined(value, path, count)
    if isinstance(value, Mapping):
        return {key: _whole(item, f"{path}.{key}", count) for key, item in value.items()}
    if isinstance(value, tuple):
        keys = getattr(value, "_fields", range(len(value)))
        items = [_whole(x, f"{path}.{key}", count) for key, x in zip(keys, value, strict=True)]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if value is None:
        return None
    return value if isinstance(value, ShardedArray) else _array(value, f"'{path}'")


def _array(value: Any, subject: str) -> Array:
    if not is_array(value) and not isinstance(value, ShardedArray):
        raise error(f"{subject} is a {type(value).__name__}; give an array, or None")
    array = as_array(value)
    if not array.ndim:
        raise error(f"{subject} is one number; give an array that has a row for each sample")
    return array


def _joined(parts: list[Any], path: str, count: int) -> Any:
    if len(parts) != count:
        raise error(
            f"'{path}' is a list of {len(parts)} micro-batches, and the pipeline has {count}; give "
            "that many, or use a tuple for several inputs"
        )
    named = [dict(named_leaves(part, path)) for part in parts]
    for number, own in enumerate(named):
        if own.keys() != named[0].keys():
            raise error(
                f"micro-batch {number} has {', '.join(own)}, and micro-batch 0 has "
                f"{', '.join(named[0])}; give them all one structure"
            )
    return rebuilt(parts[0], (_concatenated([p[name] for p in named], name) for name in named[0]))


def _concatenated(parts: list[Any], name: str) -> Any:
    if all(part is None for part in parts):
        return None
    arrays = [_array(part, f"'{name}' of micro-batch {n}") for n, part in enumerate(parts)]
    first = arrays[0]
    for number, array in enumerate(arrays):
        if (array.shape, array.dtype) != (first.shape, first.dtype):
            raise error(
                f"'{name}' is {array.dtype} {list(array.shape)} in micro-batch {number}, and "
                f"{first.dtype} {list(first.shape)} in micro-batch 0; pad them, or convert them"
            )
    return first if len(arrays) == 1 else np.concatenate(arrays)
