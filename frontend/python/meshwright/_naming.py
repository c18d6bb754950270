"""Names the parameters and buffers of a traced function, as checkpoints and plans know them."""

from __future__ import annotations

import dis
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from meshwright._state import Variable
from meshwright.nn._module import Layer


def _referred_to(function: Callable[..., Any]) -> Iterator[tuple[str, object]]:
    """The function itself if it is a layer or a layer's method, and the variables that it reads."""
    yield "model", getattr(function, "__self__", function)
    if isinstance(function, functools.partial):
        yield from _referred_to(function.func)
        yield from function.keywords.items()
    elif inspect.isfunction(function):
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            try:
                yield name, cell.cell_contents
            except ValueError:
                continue
        for instruction in dis.get_instructions(function):
            if instruction.opname == "LOAD_GLOBAL":
                yield instruction.argval, function.__globals__.get(instruction.argval)


def _reachable(function: Callable[..., Any]) -> dict[str, object]:
    """Also what the helper functions of its own module refer to."""
    found: dict[str, object] = {}
    pending = [function]
    for caller in pending:
        for name, value in _referred_to(caller):
            if _variables(value):
                found.setdefault(name, value)
            elif inspect.isfunction(value) and value.__module__ == getattr(
                function, "__module__", None
            ):
                pending += [helper for helper in [inspect.unwrap(value)] if helper not in pending]
    return found


def _variables(owner: object) -> list[Variable]:
    if isinstance(owner, Layer):
        return [variable for _, variable in owner._named_state()]
    return [owner] if isinstance(owner, Variable) else []


class Names:
    """One layer gives its own names. Several are told apart by the variables that hold them."""

    def __init__(self, function: Callable[..., Any], model: Layer | Mapping[str, Any] | None):
        self._function, self._model = function, model
        self._roots: dict[str, Layer] = {}
        self._names: dict[Variable, list[str]] = {}
        self._loose: dict[str, Variable] = {}
        self._paths: dict[Layer, str] = {}
        self._has_looked = False

    def _look(self) -> None:
        """Waits for the first use, by which time the function's globals are defined."""
        self._has_looked = True
        if isinstance(self._model, Layer):
            self._roots[""] = self._model
            return
        found = _reachable(self._function) if self._model is None else self._model
        owners = sorted(found, key=lambda name: -len(_variables(found[name])))
        seen: set[Variable] = set()
        for name in owners:
            owner = found[name]
            if seen.issuperset(_variables(owner)):
                continue
            seen.update(_variables(owner))
            if isinstance(owner, Layer):
                self._roots[name] = owner
            elif isinstance(owner, Variable):
                self._loose[owner.name or name] = owner
        if len(self._roots) == 1 and self._model is None:
            self._roots = {"": self._roots.popitem()[1]}

    def refresh(self) -> None:
        """Reads the layers again, for they may have changed since the last trace."""
        if not self._has_looked:
            self._look()
        self._names, self._paths = {}, {}
        for prefix, root in self._roots.items():
            self._add(prefix, root)
        for name, variable in self._loose.items():
            self._names.setdefault(variable, [name])

    def _add(self, prefix: str, root: Layer) -> None:
        for path, layer in root.named_modules(prefix=prefix):
            self._paths.setdefault(layer, path)
        for name, variable in root._named_state(prefix):
            # Like the ONNX import, a tied weight goes by the name that it got last.
            self._names.setdefault(variable, []).insert(0, name)

    def _unused(self, stem: str) -> str:
        taken = {name.partition(".")[0] for name in (*self.all(), *self._roots)}
        numbered = (f"{stem}_{number}" for number in range(1, len(taken) + 2))
        return next(name for name in (stem, *numbered) if name not in taken)

    def all(self) -> dict[str, Variable]:
        """Under each of their names."""
        return {name: state for state, names in self._names.items() for name in names[::-1]}

    def layers(self) -> list[Layer]:
        return list(self._paths)

    def of(self, variable: Variable) -> list[str]:
        if variable not in self._names:
            name = self._unused(variable.name or type(variable).__name__.lower())
            self._loose[name], self._names[variable] = variable, [name]
        return self._names[variable]

    def path(self, layer: Layer) -> str:
        if layer not in self._paths:
            stem = type(layer).__name__.lower()
            if all(variable in self._names for variable in _variables(layer)):
                return stem
            prefix = self._unused(stem) if self._names else ""
            self._roots[prefix] = layer
            self._add(prefix, layer)
        return self._paths[layer]
