"""Nested tuples, lists and dictionaries."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

_BRANCHES = (tuple, list, Mapping)


def map_with_paths(function: Callable[[str, Any], Any], tree: Any, path: str = "") -> Any:
    """A copy of `tree` with `function(path, leaf)` for each leaf. A path is like "batch.0"."""
    if not isinstance(tree, _BRANCHES):
        return function(path, tree)
    prefix = f"{path}." if path else ""
    if isinstance(tree, Mapping):
        return {key: map_with_paths(function, item, f"{prefix}{key}") for key, item in tree.items()}
    fields = getattr(tree, "_fields", None)
    items = [
        map_with_paths(function, item, f"{prefix}{key}")
        for key, item in zip(fields or range(len(tree)), tree, strict=True)
    ]
    if fields is not None:
        return type(tree)(*items)
    return items if isinstance(tree, list) else tuple(items)


def named_leaves(tree: Any, root: str = "") -> list[tuple[str, Any]]:
    found: list[tuple[str, Any]] = []
    map_with_paths(lambda path, leaf: found.append((path, leaf)), tree, root)
    return found


def leaves(tree: Any) -> list[Any]:
    return [leaf for _, leaf in named_leaves(tree)]


def rebuilt(tree: Any, new_leaves: Iterable[Any]) -> Any:
    remaining = iter(new_leaves)
    return map_with_paths(lambda _path, _leaf: next(remaining), tree)
