"""The symbolic tensor. Most of its methods are the package's functions."""

from __future__ import annotations

import builtins
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from meshwright import (
    _composites,
    _creation,
    _elementwise,
    _indexing,
    _reductions,
    _shapes,
    _sharding,
    _views,
)
from meshwright._arguments import dim_of
from meshwright._arrays import Array, DType
from meshwright._errors import ArgumentError, error
from meshwright._tracing import TensorLike, Traced, call, call_all, cast

if TYPE_CHECKING:
    from meshwright._mesh import ProcessMesh
    from meshwright._placements import Placement


class Tensor(Traced):
    """A value of a traced function: a shape and a type, with no elements until a step runs."""

    def __init__(self, *_arguments: object) -> None:
        raise error("make a tensor with to_tensor(array), inside a traced function")

    @property
    def shape(self) -> tuple[builtins.int, ...]:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def ndim(self) -> builtins.int:
        return len(self._shape)

    def dim(self) -> builtins.int:
        return self.ndim

    def size(self, dim: builtins.int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim_of(dim, self.ndim)]

    def numel(self) -> builtins.int:
        return math.prod(self.shape)

    def is_floating_point(self) -> builtins.bool:
        return self.dtype.kind == "f"

    def __len__(self) -> builtins.int:
        if not self.shape:
            raise TypeError("a tensor with no dimensions has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={list(self.shape)}, dtype={self.dtype})"

    def __hash__(self) -> builtins.int:
        return id(self)

    # Where it lies, as far as the ops before it tell.

    @property
    def placements(self) -> list[Placement]:
        return _sharding.layout_of(self).placements

    @property
    def process_mesh(self) -> ProcessMesh | None:
        return _sharding.layout_of(self).mesh

    @property
    def local_shapes(self) -> dict[builtins.int, tuple[builtins.int, ...]]:
        """The shape of each rank's piece, by rank."""
        return _sharding.layout_of(self).local_shapes

    def named(self, name: str) -> Tensor:
        """The same value, which a plan's rules and `explain` can refer to by `name`."""
        return (call_all("name", self, name) or [self])[0]

    # What would need its elements.

    def _refuse(self, use: str, remedy: str) -> NoReturn:
        raise error(f"{use}, but a traced tensor has no elements until a step runs; {remedy}")

    def __bool__(self) -> builtins.bool:  # noqa: PLE0304
        self._refuse(
            "`if`, `while`, `and`, `or` and `not` need a value now",
            "write where(condition, a, b) for a branch, and &, | and ~ for logic",
        )

    def __index__(self) -> builtins.int:  # noqa: PLE0305
        self._refuse(
            "a size, a slice or int() needs a number now",
            "write x.astype('int64') to convert, and x[start + arange(n)] for a moving window",
        )

    def __int__(self) -> builtins.int:
        return self.__index__()

    def __float__(self) -> builtins.float:
        self._refuse(
            "float() and the math module need a number now",
            "write x.astype('float32') or meshwright's own functions, or return the tensor",
        )

    def numpy(self) -> Array:
        self._refuse(
            "numpy(), item() and tolist() need the elements now",
            "return the tensor from the function, and it comes back as a NumPy array",
        )

    def item(self) -> Any:
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def backward(self) -> NoReturn:
        raise error("return the loss, which the Trainer minimizes; or call grad(loss, inputs)")

    # Gradients. One can be taken with respect to any float tensor, so none needs marking.

    def detach(self) -> Tensor:
        return call("stop_gradient", self)

    def clone(self) -> Tensor:
        return call("identity", self)

    def contiguous(self) -> Tensor:
        return self if _views.is_in_order(self) else self.clone()

    _requires_grad = True

    @property
    def requires_grad(self) -> builtins.bool:
        return self._requires_grad and self.is_floating_point()

    @requires_grad.setter
    def requires_grad(self, wanted: builtins.bool) -> None:
        self.requires_grad_(wanted)

    @property
    def stop_gradient(self) -> builtins.bool:
        return not self.requires_grad

    @stop_gradient.setter
    def stop_gradient(self, stops: builtins.bool) -> None:
        self.requires_grad_(not stops)

    def requires_grad_(self, requires_grad: builtins.bool = True) -> Self:
        if not requires_grad:
            self._become(self.detach())
        self._requires_grad = requires_grad
        return self

    # Operators.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        function = _UFUNCS.get(name) or getattr(_elementwise, name, None)
        if function is None or method != "__call__" or options:
            raise error(f"numpy.{name} cannot be traced in this form; use meshwright's functions")
        return function(*inputs)

    @classmethod
    def __torch_function__(cls, function: Any, *_call: Any, **_keywords: Any) -> NoReturn:
        # On a TypeError, PyTorch's operators let the other operand have a try.
        raise error(
            f"PyTorch's {getattr(function, '__name__', function)} cannot take a traced tensor; use "
            "meshwright's own function, or wrap the PyTorch module in from_torch()",
            kind=ArgumentError,
        )

    __add__ = _elementwise.add
    __sub__ = _elementwise.sub
    __mul__ = _elementwise.mul
    __truediv__ = _elementwise.div
    __floordiv__ = _elementwise.floor_divide
    __mod__ = _elementwise.remainder
    __pow__ = _elementwise.pow
    __lt__ = _elementwise.lt
    __le__ = _elementwise.le
    __gt__ = _elementwise.gt
    __ge__ = _elementwise.ge
    __neg__ = _elementwise.neg
    __abs__ = _elementwise.abs
    __matmul__ = _reductions.matmul
    __getitem__ = _indexing.getitem

    def __radd__(self, other: TensorLike) -> Tensor:
        return _elementwise.add(other, self)

    def __rsub__(self, other: TensorLike) -> Tensor:
        return _elementwise.sub(other, self)

    def __rmul__(self, other: TensorLike) -> Tensor:
        return _elementwise.mul(other, self)

    def __rtruediv__(self, other: TensorLike) -> Tensor:
        return _elementwise.div(other, self)

    def __rfloordiv__(self, other: TensorLike) -> Tensor:
        return _elementwise.floor_divide(other, self)

    def __rmod__(self, other: TensorLike) -> Tensor:
        return _elementwise.remainder(other, self)

    def __rpow__(self, other: TensorLike) -> Tensor:
        return _elementwise.pow(other, self)

    def __rmatmul__(self, other: TensorLike) -> Tensor:
        return _reductions.matmul(other, self)

    def __eq__(self, other: Any) -> Any:
        return NotImplemented if other is None else _elementwise.eq(self, other)

    def __ne__(self, other: Any) -> Any:
        return NotImplemented if other is None else _elementwise.ne(self, other)

    def __and__(self, other: TensorLike) -> Tensor:
        return _elementwise.logical("logical_and", self, other)

    def __or__(self, other: TensorLike) -> Tensor:
        return _elementwise.logical("logical_or", self, other)

    def __xor__(self, other: TensorLike) -> Tensor:
        return _elementwise.logical("logical_xor", self, other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __invert__(self) -> Tensor:
        return _elementwise.logical("logical_not", self)

    def __pos__(self) -> Self:
        return self

    def __setitem__(self, index: Any, value: TensorLike) -> None:
        """Also changes the tensor of which this is a slice, a transpose or a reshape."""
        _views.write(self, lambda now: _indexing.with_items(now, index, value))

    @property
    def T(self) -> Tensor:  # noqa: N802
        return _shapes.transpose(self)

    @property
    def mT(self) -> Tensor:  # noqa: N802
        return _shapes.swapaxes(self, -2, -1)

    def t(self) -> Tensor:
        return self.T

    def reshape_as(self, other: Tensor) -> Tensor:
        return self.reshape(other.shape)

    view_as = reshape_as

    def expand_as(self, other: Tensor) -> Tensor:
        return self.expand(other.shape)

    def new_zeros(self, *sizes: Any) -> Tensor:
        return _creation.zeros(*sizes, dtype=self.dtype)

    def new_ones(self, *sizes: Any) -> Tensor:
        return _creation.ones(*sizes, dtype=self.dtype)

    def type_as(self, other: Tensor) -> Tensor:
        return self.astype(other.dtype)

    astype = to = cast = cast

    def float(self) -> Tensor:
        return self.astype("float32")

    def half(self) -> Tensor:
        return self.astype("float16")

    def bfloat16(self) -> Tensor:
        return self.astype("bfloat16")

    def double(self) -> Tensor:
        return self.astype("float64")

    def int(self) -> Tensor:
        return self.astype("int32")

    def long(self) -> Tensor:
        return self.astype("int64")

    def bool(self) -> Tensor:
        return self.astype("bool")

    abs = _elementwise.abs
    acos = _elementwise.acos
    acosh = _elementwise.acosh
    asin = _elementwise.asin
    asinh = _elementwise.asinh
    atan = _elementwise.atan
    atanh = _elementwise.atanh
    ceil = _elementwise.ceil
    cos = _elementwise.cos
    cosh = _elementwise.cosh
    erf = _elementwise.erf
    erfc = _elementwise.erfc
    exp = _elementwise.exp
    expm1 = _elementwise.expm1
    floor = _elementwise.floor
    frac = _elementwise.frac
    isfinite = _elementwise.isfinite
    isinf = _elementwise.isinf
    isnan = _elementwise.isnan
    log = _elementwise.log
    log10 = _elementwise.log10
    log1p = _elementwise.log1p
    log2 = _elementwise.log2
    logical_not = _elementwise.logical_not
    neg = _elementwise.neg
    reciprocal = _elementwise.reciprocal
    relu = _elementwise.relu
    round = _elementwise.round
    rsqrt = _elementwise.rsqrt
    sigmoid = _elementwise.sigmoid
    sign = _elementwise.sign
    sin = _elementwise.sin
    sinh = _elementwise.sinh
    sqrt = _elementwise.sqrt
    square = _elementwise.square
    tan = _elementwise.tan
    tanh = _elementwise.tanh
    trunc = _elementwise.trunc
    add = _elementwise.add
    atan2 = _elementwise.atan2
    div = _elementwise.div
    divide = _elementwise.div
    eq = _elementwise.eq
    floor_divide = _elementwise.floor_divide
    fmod = _elementwise.fmod
    ge = _elementwise.ge
    gt = _elementwise.gt
    hypot = _elementwise.hypot
    le = _elementwise.le
    logaddexp = _elementwise.logaddexp
    logical_and = _elementwise.logical_and
    logical_or = _elementwise.logical_or
    logical_xor = _elementwise.logical_xor
    lt = _elementwise.lt
    maximum = _elementwise.maximum
    minimum = _elementwise.minimum
    mul = _elementwise.mul
    multiply = _elementwise.mul
    ne = _elementwise.ne
    pow = _elementwise.pow
    remainder = _elementwise.remainder
    sub = _elementwise.sub
    subtract = _elementwise.sub
    xlogy = _elementwise.xlogy
    clamp = _elementwise.clamp
    clip = _elementwise.clamp
    masked_fill = _elementwise.masked_fill
    lerp = _elementwise.lerp
    sum = _reductions.sum
    mean = _reductions.mean
    prod = _reductions.prod
    amax = _reductions.amax
    amin = _reductions.amin
    logsumexp = _reductions.logsumexp
    any = _reductions.any
    all = _reductions.all
    max = _reductions.max
    min = _reductions.min
    argmax = _reductions.argmax
    argmin = _reductions.argmin
    var = _reductions.var
    std = _reductions.std
    norm = _reductions.norm
    cumsum = _reductions.cumsum
    cumprod = _composites.cumprod
    cross = _composites.cross
    topk = _reductions.topk
    sort = _reductions.sort
    argsort = _reductions.argsort
    softmax = _reductions.softmax
    log_softmax = _reductions.log_softmax
    matmul = _reductions.matmul
    mm = _reductions.matmul
    bmm = _reductions.matmul
    dot = _reductions.dot
    outer = _reductions.outer
    diagonal = _reductions.diagonal
    trace = _reductions.trace
    reshape = _shapes.reshape
    view = _shapes.reshape
    flatten = _shapes.flatten
    unflatten = _shapes.unflatten
    squeeze = _shapes.squeeze
    unsqueeze = _shapes.unsqueeze
    permute = _shapes.permute
    swapaxes = _shapes.swapaxes
    transpose = _shapes.transpose
    movedim = _shapes.movedim
    moveaxis = _shapes.movedim
    expand = _shapes.expand
    broadcast_to = _shapes.expand
    tile = _shapes.tile
    repeat = _shapes.tile
    repeat_interleave = _shapes.repeat_interleave
    flip = _shapes.flip
    roll = _shapes.roll
    tril = _shapes.tril
    triu = _shapes.triu
    split = _shapes.split
    chunk = _shapes.chunk
    unbind = _shapes.unbind
    narrow = _shapes.narrow
    gather = _indexing.gather
    index_select = _indexing.index_select
    take_along_dim = _indexing.take_along_dim
    take_along_axis = _indexing.take_along_dim
    scatter = _indexing.scatter
    scatter_add = _indexing.scatter_add
    index_copy = _indexing.index_copy
    index_add = _indexing.index_add
    index_put = _indexing.index_put


_UFUNCS: dict[str, Any] = {
    **_elementwise.SYNONYMS,
    "bitwise_and": Tensor.__and__,
    "bitwise_or": Tensor.__or__,
    "bitwise_xor": Tensor.__xor__,
    "matmul": _reductions.matmul,
}
