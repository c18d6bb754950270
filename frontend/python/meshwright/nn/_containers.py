"""Layers that hold others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from meshwright._state import Parameter
from meshwright.nn._module import Layer


class _List(Layer):
    def __init__(self, items: Iterable[Any] = (), /) -> None:
        self.extend(items)

    def _put(self, name: str, item: Any) -> None:
        self.add_module(name, item)

    def append(self, item: Any, /) -> Self:
        self._put(str(len(self)), item)
        return self

    def extend(self, items: Iterable[Any], /) -> Self:
        for item in items:
            self.append(item)
        return self

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members.values())

    def __getitem__(self, index: int | slice) -> Any:
        return list(self)[index]

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(list(self._members)[index], item)


class LayerList(_List):
    pass


class ParameterList(_List):
    def _put(self, name: str, item: Any) -> None:
        setattr(self, name, item if isinstance(item, Parameter) else Parameter(item))


class Sequential(_List):
    """Takes layers, or (name, layer) pairs, or a dictionary of them."""

    def __init__(self, *layers: Any) -> None:
        is_mapping = len(layers) == 1 and isinstance(layers[0], Mapping)
        for layer in layers[0].items() if is_mapping else layers:
            if isinstance(layer, tuple):
                self.add_module(*layer)
            else:
                self.append(layer)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Sequential(*list(self._members.items())[index])
        return list(self)[index]

    def forward(self, x: Any) -> Any:
        for layer in self:
            x = layer(x)
        return x


class LayerDict(Layer):
    def __init__(self, layers: Mapping[str, Layer] | None = None, /) -> None:
        for name, layer in (layers or {}).items():
            self.add_module(name, layer)

    def __getitem__(self, name: str) -> Any:
        return self._members[name]

    def __setitem__(self, name: str, layer: Layer) -> None:
        self.add_module(name, layer)

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def items(self) -> list[tuple[str, Layer]]:
        return list(self.named_children())

    def values(self) -> list[Layer]:
        return list(self.children())
