"""Layers, which own parameters, buffers and other layers."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from meshwright import _clock
from meshwright._arrays import Array, as_dtype
from meshwright._captures import number_text
from meshwright._errors import error, user_line
from meshwright._sharded_state import ShardedWeight, model_state
from meshwright._state import Buffer, Parameter, Variable, stored_names
from meshwright._tracing import Trace, active, cursor, moved_to


class Mismatch(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def read_variables(variables: Mapping[str, Variable]) -> dict[str, Array]:
    """The names of a tied weight share one array."""
    values = {variable: variable.numpy() for variable in dict.fromkeys(variables.values())}
    return {name: values[variable] for name, variable in variables.items()}


def load_variables(
    variables: Mapping[str, Variable], state: Mapping[str, Any], strict: bool
) -> Mismatch:
    """Changes nothing if it fails. One of a tied weight's names is enough."""
    checked = {n: v._checked(state[n], f"'{n}'") for n, v in variables.items() if n in state}
    names = stored_names(variables, checked, checked.__getitem__, "the state")
    values = {variable: checked[name] for variable, name in names.items()}
    mismatch = Mismatch(
        [name for name, variable in variables.items() if variable not in values],
        [name for name in state if name not in variables],
    )
    if strict and any(mismatch):
        raise error(
            f"the state lacks {mismatch.missing_keys}, and nothing uses "
            f"{mismatch.unexpected_keys}; rename them, or pass strict=False"
        )
    for variable, value in values.items():
        variable.set_value(value)
    return mismatch


class Layer:
    """Subclasses assign their parts as attributes, and define `forward`."""

    def __new__(cls, *_arguments: Any, **_keywords: Any) -> Self:
        made = super().__new__(cls)
        made.__dict__.update(_members={}, _unsaved=set(), _training=True, _edits=0)
        return made

    _members: dict[str, Layer | Variable]
    _unsaved: set[str]
    _training: bool
    # How often a number among its attributes has changed between steps.
    _edits: int
    # What `amp.decorate` has asked for.
    _precision = ""

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no forward()")

    def _watch(self, trace: Trace) -> None:
        """The trace holds until a member, the precision or a numeric attribute changes."""
        if id(self) not in trace.watched:
            # While the members live, no other takes the id of one.
            trace.watched[id(self)] = list(self._members.values())
            trace.assume(lambda: [(name, id(member)) for name, member in self._members.items()])
            trace.assume(lambda: (self._edits, self._precision))

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        at = cursor()
        self._watch(at.trace)
        if self._precision:
            at.trace.graph.set_precision(self._precision)
        if path := at.trace.names.path(self):
            kind = f"{type(self).__module__}.{type(self).__qualname__}"
            at = dataclasses.replace(at, scopes=(*at.scopes, path), classes=(*at.classes, kind))
        with moved_to(at):
            return self.forward(*arguments, **keywords)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Layer | Variable):
            self.__dict__.pop(name, None)
            if self._members.get(name) is not value:
                self._members[name] = value
                _clock.tick()
            return
        if isinstance(self._members.get(name), Buffer) and value is not None:
            buffer = getattr(self, name)
            (buffer.set_value if active() is None else buffer.assign)(value)
            return
        if name in self._members and value is not None:
            raise error(f"'{name}' is a layer or a parameter; replace it by another, or by None")
        if self._members.pop(name, None) is not None:
            _clock.tick()
        if active() is None and name != "_training" and name in self.__dict__:
            self.__dict__["_edits"] += number_text(value) != number_text(self.__dict__[name])
            _clock.tick()
        object.__setattr__(self, name, value)

    def __getattr__(self, name: str) -> Any:
        if name in self.__dict__.get("_members", ()):
            return self._members[name]
        raise AttributeError(f"{type(self).__name__} has no attribute '{name}'")

    def __delattr__(self, name: str) -> None:
        if self._members.pop(name, None) is None:
            object.__delattr__(self, name)
        _clock.tick()

    def __repr__(self) -> str:
        lines = [f"\n({name}): {member!r}" for name, member in self._members.items()]
        return (
            f"{type(self).__name__}("
            + "".join(lines).replace("\n", "\n  ")
            + "\n" * bool(lines)
            + ")"
        )

    def add_module(self, name: str, module: Layer) -> None:
        if not isinstance(module, Layer):
            raise error(
                f"a {type(module).__qualname__} is no Layer; wrap a PyTorch module in from_torch()"
            )
        setattr(self, name, module)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        setattr(self, name, param)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """One that is not persistent is left out of `state_dict`, but not out of checkpoints."""
        setattr(
            self, name, tensor if tensor is None or isinstance(tensor, Buffer) else Buffer(tensor)
        )
        (self._unsaved.discard if persistent else self._unsaved.add)(name)

    # Modes.

    def _is_training(self) -> bool:
        """For dropout and batch norm, which a program's own evaluation turns off."""
        if (at := active()) is None or at.trace.evaluates:
            return self._training and at is None
        at.trace.assume(lambda: self._training)
        return self._training

    def _mode(self) -> bool:
        """For code that may do anything else in evaluation."""
        if (at := active()) is not None and self._training:
            at.trace.depends_on_mode = True
        return self._is_training()

    @property
    def training(self) -> bool:
        if (at := active()) is not None and self._training:
            at.trace.mode_read_at = user_line()
        return self._mode()

    @training.setter
    def training(self, mode: bool) -> None:
        self._training = bool(mode)
        _clock.tick()

    def train(self, mode: bool = True) -> Self:
        for layer in self.modules():
            layer.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def to(self, dtype: Any) -> Self:
        """Converts the float parameters and buffers."""
        if as_dtype(dtype).kind != "f":
            raise error(f"a layer's type is a float, such as float32, and not {dtype}")
        for _, variable in self._named_state():
            if variable.is_floating_point():
                variable._convert(as_dtype(dtype))
        return self

    def half(self) -> Self:
        return self.to("float16")

    def bfloat16(self) -> Self:
        return self.to("bfloat16")

    def double(self) -> Self:
        return self.to("float64")

    def float(self) -> Self:
        return self.to("float32")

    # Its parts.

    def named_children(self) -> Iterator[tuple[str, Layer]]:
        return ((name, part) for name, part in self._members.items() if isinstance(part, Layer))

    def children(self) -> Iterator[Layer]:
        return (layer for _, layer in self.named_children())

    def _walk(self, path: str, around: tuple[Layer, ...] = ()) -> Iterator[tuple[str, Layer]]:
        yield path, self
        for name, child in self.named_children():
            if child is not self and child not in around:
                yield from child._walk(_joined(path, name), (*around, self))

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, Layer]]:
        return _distinct(self._walk(prefix))

    def modules(self) -> Iterator[Layer]:
        return (layer for _, layer in self.named_modules())

    def sublayers(self) -> list[Layer]:
        return list(self.modules())[1:]

    def get_submodule(self, target: str) -> Layer:
        found = dict(self._walk("")).get(target)
        if found is None:
            raise error(f"{type(self).__name__} has no layer '{target}'")
        return found

    def apply(self, fn: Callable[[Layer], object]) -> Self:
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def _named_state(self, prefix: str = "", saved: bool = False) -> Iterator[tuple[str, Variable]]:
        """In PyTorch's order, and under each name of a tied weight."""
        for path, layer in self._walk(prefix):
            for kind in (Parameter, Buffer):
                for name, member in layer._members.items():
                    if isinstance(member, kind) and not (saved and name in layer._unsaved):
                        yield _joined(path, name), member

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        return _distinct((n, v) for n, v in self._named_state() if isinstance(v, Parameter))

    def parameters(self) -> list[Parameter]:
        return [parameter for _, parameter in self.named_parameters()]

    def named_buffers(self) -> Iterator[tuple[str, Buffer]]:
        return _distinct((n, v) for n, v in self._named_state() if isinstance(v, Buffer))

    def buffers(self) -> list[Buffer]:
        return [buffer for _, buffer in self.named_buffers()]

    def state_dict(self) -> dict[str, Array]:
        """Whole values, as the latest step left them."""
        return read_variables(dict(self._named_state(saved=True)))

    def sharded_state_dict(
        self, structured_name_prefix: str = "", *, rank: int | None = None
    ) -> dict[str, ShardedWeight]:
        """What a rank holds: as the latest trainer laid it out, or else as the marks say.

        The rank is this process's, or where the ranks are threads `rank`, by default 0. The keys
        of a tied weight share one array. Under a launcher every process must ask.
        """
        named = self._named_state(saved=True)
        return model_state({structured_name_prefix + name: state for name, state in named}, rank)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> Mismatch:
        return load_variables(dict(self._named_state(saved=True)), state_dict, strict)


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _distinct(pairs: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, item in pairs:
        if id(item) not in seen:
            seen.add(id(item))
            yield name, item
