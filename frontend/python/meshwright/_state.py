"""Parameters and buffers. The value of each is wherever it was last changed."""

from __future__ import annotations

import copy
from collections.abc import Callable, Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np

from meshwright import _clock, _native
from meshwright._arguments import Dims, integers
from meshwright._arrays import (
    Array,
    as_array,
    as_data,
    as_dtype,
    converted,
    declared_type,
    float32,
    host_type,
)
from meshwright._errors import Error, error, user_line
from meshwright._sharding import Mark, annotate
from meshwright._starts import Draw
from meshwright._tensor import Tensor
from meshwright._tracing import Cursor, TensorLike, active, as_tensor, cursor, located

if TYPE_CHECKING:
    from meshwright._programs import Program


class Home(Protocol):
    """A running program or a checkpoint."""

    stamp: int

    def read(self, name: str) -> Array: ...

    def send(self, name: str, runner: _native.Runner, as_name: str) -> None: ...


def lack_of_values(names: Sequence[str]) -> Error:
    more = f" and {len(names) - 4} more" if len(names) > 4 else ""
    return error(
        f"there is no value for {', '.join(names[:4])}{more}, which came from the meta device; "
        "load weights with load() or load_state_dict(), draw them with nn.init, or use set_value()"
    )


class Variable(Tensor):
    """State that outlives a step. In a trace it is one value, however often it is used."""

    def __init__(self, data: Any, *, name: str | None = None, dtype: Any = None) -> None:
        array = as_data(data, dtype)
        self._declare(array.shape, declared_type(data, array, dtype), name)
        self.set_value(array)

    @classmethod
    def zeros(cls, shape: Dims, dtype: Any = None, *, name: str | None = None) -> Self:
        """Takes no memory until a program runs. `nn.init` gives it other first values."""
        made = cls.__new__(cls)
        made._declare(integers(shape), as_dtype(dtype), name)
        made._start_as(0)
        return made

    @classmethod
    def _without_value(cls, shape: Dims, dtype: Any) -> Self:
        made = cls.zeros(shape, dtype)
        made._hold()
        return made

    def _has_value(self) -> bool:
        return not (self._start is None and self._array is None and self._home is None)

    def _declare(self, shape: tuple[int, ...], dtype: np.dtype[Any], name: str | None) -> None:
        if min(shape, default=0) < 0:
            raise error(f"the shape {list(shape)} has a negative size")
        self._shape, self._dtype, self.name = shape, dtype, name
        self._line = user_line()
        self._made_in = getattr(active(), "trace", None)
        self._mark: Mark | None = None
        # The training program that says how it lies, and its name there.
        self._placed: tuple[Program, str] | None = None

    def _hold(
        self,
        start: Draw | float | None = None,
        array: Array | None = None,
        home: tuple[Home, str] | None = None,
    ) -> None:
        self._start, self._array, self._home = start, array, home
        self._set_at = _clock.tick()

    def _start_as(self, start: Draw | float) -> None:
        if isinstance(start, Draw) and not self.is_floating_point():
            raise error(f"random first values need floats, and this tensor is {self.dtype}")
        self._hold(start=start)

    def _native_start(self) -> _native._Start | None:
        """None unless a program can make the value."""
        if isinstance(self._start, Draw):
            return self._start._replace(rounded_to=self.dtype.name if self._is_half() else "")
        if self._start is None:
            return None
        start = converted(np.array(self._start), self.dtype)
        return start.astype(float32) if self._is_half() else start

    def _is_half(self) -> bool:
        return self.is_floating_point() and self.dtype.itemsize == 2

    def _stamp(self) -> int:
        """Changes whenever the value does."""
        return self._set_at if self._home is None else max(self._set_at, self._home[0].stamp)

    def _send(self, runner: _native.Runner, name: str) -> None:
        if self._home is not None:
            self._home[0].send(self._home[1], runner, name)
        else:
            runner.write(name, self._read() if self._array is None else self._array)

    def _read(self) -> Array:
        if self._home is not None:
            return converted(self._home[0].read(self._home[1]), self.dtype, copy=False)
        if self._array is not None:
            return self._array.copy()
        if (start := self._native_start()) is None:
            raise lack_of_values([repr(self)])
        drawn = float32 if self._is_half() else self.dtype
        first = _native.initial_value(self.shape, drawn.name, start)
        return converted(first, self.dtype, copy=False)

    def numpy(self) -> Array:
        """A copy of the whole value. Under a launcher, every process must ask for it."""
        if active() is not None:
            self._refuse(
                "numpy() would fix this value for all steps",
                "use the tensor itself, with detach() if no gradient should reach it",
            )
        with located():
            return self._read()

    def _repr_svg_(self) -> str | None:
        from meshwright._sharding_picture import variable_picture

        picture = variable_picture(self)
        return None if picture is None else picture.svg

    def __float__(self) -> float:
        return float(self.item())

    def _check_fits(self, shape: Sequence[int], dtype: Any, name: str) -> None:
        if tuple(shape) != self.shape or not np.can_cast(
            host_type(dtype), host_type(self.dtype), "same_kind"
        ):
            raise error(
                f"{name} is {self.dtype} {list(self.shape)}, and the value for it is "
                f"{dtype} {list(shape)}; give it one of its own shape and kind"
            )

    def _checked(self, value: Any, name: str) -> Array:
        array = as_array(value)
        self._check_fits(array.shape, array.dtype, name)
        return array

    def set_value(self, value: Any) -> None:
        if active() is not None and self._made_in is not cursor().trace:
            raise error("set_value() is for use between steps; in a step, assign() to a buffer")
        self._hold(array=converted(self._checked(value, "this tensor"), self.dtype))

    def _convert(self, dtype: np.dtype[Any]) -> None:
        if dtype != self.dtype:
            start = None if self._is_half() else self._start
            is_read = start is None and self._has_value()
            self._hold(start, converted(self._read(), dtype) if is_read else None)
            self._dtype, self._placed = dtype, None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = copy.copy(self)
        twin._placed = None
        if self._home is not None:
            twin._hold(array=self._read())
        return twin

    def _kind(self) -> str:
        return "buffer"

    def _source(self, at: Cursor) -> _native.Value:
        trace = at.trace
        if self not in trace.sources:
            if self._made_in is trace:
                raise error(
                    "this is made inside the traced function, so each trace would start it anew; "
                    "make the layer once, outside",
                    self._line,
                )
            place, names = at.place(self._line), trace.names.of(self)
            with located():
                source = trace.graph.source(place, self._kind(), names, self.shape, self.dtype.name)
            trace.sources[self], trace.labels[names[0]] = source, self
            trace.assume(lambda: (self._kind(), self._mark, self.dtype))
            if self._mark is not None:
                annotate(self, self._mark, at)
        return trace.sources[self]

    def _resolve(self, at: Cursor) -> _native.Value:
        return at.trace.assigned.get(self) or self._source(at)

    def _become(self, other: Tensor) -> None:
        raise error("a step cannot change a parameter; keep what it updates in a buffer")


def stored_names(
    variables: Mapping[str, Variable],
    stored: Container[str],
    read: Callable[[str], Array],
    where: str,
) -> dict[Variable, str]:
    """The first of each variable's names that is stored. Any others must have the same value."""
    found: dict[Variable, str] = {}
    for name, variable in variables.items():
        if name not in stored or (first := found.setdefault(variable, name)) == name:
            continue
        if not np.array_equal(read(first), read(name), equal_nan=True):
            raise error(
                f"in {where}, '{first}' and '{name}' differ, and the model ties them into one "
                "weight; untie them there, or load only one of the two"
            )
    return found


class Parameter(Variable):
    """What an optimizer trains, unless `requires_grad` is false."""

    def __init__(
        self, data: Any, requires_grad: bool = True, *, name: str | None = None, dtype: Any = None
    ) -> None:
        super().__init__(data, name=name, dtype=dtype)
        self._requires_grad = requires_grad

    def _declare(self, shape: tuple[int, ...], dtype: np.dtype[Any], name: str | None) -> None:
        if dtype.kind != "f":
            raise error(f"a parameter holds floats, not {dtype}; make this a buffer")
        super()._declare(shape, dtype, name)

    def _kind(self) -> str:
        return "parameter" if self._requires_grad else "frozen"

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        if active() is not None and requires_grad != self._requires_grad:
            raise error("freeze a parameter outside the traced function, or use its detach()")
        self._requires_grad = requires_grad
        _clock.tick()
        return self


class Buffer(Variable):
    """State that is saved but not trained."""

    _requires_grad = False

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        return self

    def assign(self, value: TensorLike) -> None:
        """In a traced function: later uses, and the next step, see `value`."""
        at = cursor()
        if at.local is not None:
            raise error("a local_map cannot assign to a buffer; return the value, and assign that")
        at.require_whole_batch("a buffer's update, as in batch normalization,")
        self._source(at)
        updated = as_tensor(value, self.dtype).expand(self.shape).detach()
        at.trace.assigned[self] = updated._resolve(at)

    copy_ = assign

    def _become(self, other: Tensor) -> None:
        self.assign(other)
