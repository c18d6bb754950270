"""The trace in progress, and the one way in which ops are added to it."""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from meshwright import _native
from meshwright._arrays import (
    Array,
    DType,
    as_data,
    as_dtype,
    declared_type,
    float32,
    is_trained_by_torch,
)
from meshwright._errors import Error, Line, error, user_line, with_source

if TYPE_CHECKING:
    from meshwright._local_map import LocalBody
    from meshwright._naming import Names
    from meshwright._state import Variable
    from meshwright._tensor import Tensor

TensorLike: TypeAlias = "Tensor | Array | np.generic | float | Sequence[Any]"

_thread = threading.local()
# The native functions whose results share memory with their first argument in PyTorch and NumPy.
_VIEWING = frozenset({"permute", "reshape", "slice", "split", "squeeze", "unsqueeze"})


class Trace:
    """One call of a traced function, and the graph that it builds."""

    def __init__(self, graph: _native.Graph, names: Names, evaluates: bool) -> None:
        self.graph = graph
        self.names = names
        self.evaluates = evaluates
        self.main = graph.main()
        self.line = user_line()
        self.sources: dict[Variable, _native.Value] = {}
        self.labels: dict[str, Variable] = {}
        self.assigned: dict[Variable, _native.Value] = {}
        self.marked_at: dict[Variable, Line] = {}
        # What shard_tensor has returned and nothing has used yet, by id.
        self.unused_marks: dict[int, tuple[Tensor, Line]] = {}
        # The trace stands for its function only while each of these gives what it gave.
        self.assumptions: list[tuple[Callable[[], object], object]] = []
        # The members of each layer that an assumption is about, by the layer's id.
        self.watched: dict[int, list[Any]] = {}
        # Whether evaluation needs a trace of its own, rather than the program's own evaluation.
        self.depends_on_mode = False
        # Where the user's code has asked a layer whether it is training.
        self.mode_read_at: Line | None = None

    def assume(self, fact: Callable[[], object]) -> None:
        self.assumptions.append((fact, fact()))

    def is_current(self) -> bool:
        return all(fact() == then for fact, then in self.assumptions)


@dataclasses.dataclass(frozen=True)
class Cursor:
    """Where the next op of a thread goes."""

    trace: Trace
    body: _native.Body
    local: LocalBody | None = None
    scopes: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    records_gradients: bool = True
    in_micro_batch: bool = False

    def require_whole_batch(self, subject: str) -> None:
        if self.in_micro_batch:
            raise error(
                f"{subject} needs the whole batch, and this function sees one micro-batch; give "
                'the pipeline loss="exact"'
            )

    def place(self, line: Line | None = None) -> _native.Place:
        file, number = line or user_line()
        return self.trace.graph.place(self.body, file, number, [*self.scopes], [*self.classes])

    def wrap(self, value: _native.Value) -> Tensor:
        from meshwright._tensor import Tensor

        made = Tensor.__new__(Tensor)
        made._bind(self, value)
        return made

    def results(self, values: Sequence[_native.Value]) -> list[Tensor]:
        if not self.records_gradients:
            place = self.place()
            values = [self.trace.graph.call(place, "stop_gradient", (v,))[0] for v in values]
        return [self.wrap(value) for value in values]


class View(NamedTuple):
    """The result at `position` of a native function of `base` and `settings`."""

    base: Tensor
    function: str
    settings: tuple[Any, ...]
    position: int


class Traced:
    """The part of a Tensor that refers to the graph."""

    _shape: tuple[int, ...]
    _dtype: DType
    _view: View | None = None

    def _bind(self, at: Cursor, value: _native.Value) -> None:
        self._trace, self._body, self._value = at.trace, at.body, value
        self._shape, self._dtype = tuple(value.shape), as_dtype(value.dtype)

    def _resolve(self, at: Cursor) -> _native.Value:
        if self._trace is not at.trace:
            raise error(
                "this tensor belongs to another call of a traced function; return it from that "
                "call to get its value, or keep it in a buffer"
            )
        if self._body is not at.body and self._body is not at.trace.main:
            raise error("this tensor is a rank's piece in a local_map; return it from there")
        at.trace.unused_marks.pop(id(self), None)
        return self._value

    def _become(self, other: Tensor) -> None:
        at = cursor()
        self._resolve(at)
        if self._body is not at.body and at.local is not None:
            raise error("a local_map cannot change a tensor from outside; change a clone() of it")
        self._bind(at, other._resolve(at))
        self._view = None


def active() -> Cursor | None:
    found: Cursor | None = getattr(_thread, "cursor", None)
    return found


def cursor() -> Cursor:
    found = active()
    if found is None:
        raise error(
            "tensors are computed only in a function that is given to Trainer, function or run; "
            "outside one, use NumPy, and parameter.numpy() for a parameter's value"
        )
    return found


@contextlib.contextmanager
def moved_to(at: Cursor) -> Iterator[None]:
    before = active()
    _thread.cursor = at
    try:
        yield
    finally:
        _thread.cursor = before


@contextlib.contextmanager
def located() -> Iterator[None]:
    """Gives the compiler's errors their `filename` and `lineno`."""
    try:
        yield
    except Error as failure:
        raise with_source(failure) from None


def _lower(argument: Any, at: Cursor) -> Any:
    if isinstance(argument, Traced):
        return argument._resolve(at)
    if isinstance(argument, tuple | list):
        return tuple(_lower(item, at) for item in argument)
    return argument


def call_all(name: str, *arguments: Any) -> list[Tensor]:
    """Builds the native function of that name, which checks its operands."""
    at = cursor()
    lowered = _lower(arguments, at)
    with located():
        results = at.results(at.trace.graph.call(at.place(), name, lowered))
    if name in _VIEWING:
        for position, result in enumerate(results):
            result._view = View(arguments[0], name, arguments[1:], position)
    return results


def call(name: str, *arguments: Any) -> Tensor:
    return call_all(name, *arguments)[0]


def as_tensor(data: TensorLike, dtype: Any = None) -> Tensor:
    """A traced tensor as it is, and anything else as a constant."""
    if isinstance(data, Traced):
        return data if dtype is None else cast(data, dtype)
    if isinstance(data, tuple | list) and _holds_tensor(data):
        return as_tensor(call("stack", operands(*data), 0), dtype)
    if is_trained_by_torch(data):
        raise error(
            "this PyTorch tensor would be a constant, and nothing would train it; wrap its module "
            "in from_torch(), make it a meshwright.Parameter, or detach() it if it is to stay fixed"
        )
    array = as_data(data, dtype)
    return cast(call("constant", array), declared_type(data, array, dtype))


def _holds_tensor(value: object) -> bool:
    if isinstance(value, tuple | list):
        return any(map(_holds_tensor, value))
    return isinstance(value, Traced)


def optional(value: TensorLike | None) -> Tensor | None:
    return None if value is None else as_tensor(value)


def cast(x: TensorLike, dtype: Any) -> Tensor:
    x, dtype = as_tensor(x), as_dtype(dtype)
    return x if x.dtype == dtype else call("convert", x, dtype.name)


def _number_beside(number: float, others: Sequence[Tensor]) -> Tensor:
    """Python's numbers have no width of their own, so they take that of the tensors they meet."""
    kinds = {bool: "", int: "if"}.get(type(number), "f")
    widths = [other.dtype for other in others if other.dtype.kind in kinds]
    if not widths:
        return as_tensor(number)
    # As in the promotion that follows, tensors with dimensions outrank those without.
    shaped = [other.dtype for other in others if other.ndim and other.dtype.kind in kinds]
    floats = [dtype for dtype in shaped or widths if dtype.kind == "f"]
    dtype = max(floats or shaped or widths, key=lambda dtype: dtype.itemsize)
    if dtype.kind == "i" and any(other.dtype.kind == "f" for other in others):
        return _number_beside(float(number), others)
    if dtype.kind == "i" and not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
        raise error(f"{number} does not fit in {dtype}; convert the tensor to a wider type")
    if dtype.kind == "f" and dtype.itemsize == 2:
        # As in PyTorch, the number itself is not rounded.
        return cast(call("constant", np.array(number, float32)), dtype)
    return call("constant", np.array(number, dtype))


def operands(*values: TensorLike) -> list[Tensor]:
    """Tensors for values that are about to be promoted to one type."""
    made = [None if type(value) in (bool, int, float) else as_tensor(value) for value in values]
    others = [tensor for tensor in made if tensor is not None]
    numbers: Sequence[Any] = values
    return [
        _number_beside(number, others) if tensor is None else tensor
        for tensor, number in zip(made, numbers, strict=True)
    ]
