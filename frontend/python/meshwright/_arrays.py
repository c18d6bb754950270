"""Element types, and data from outside as NumPy arrays."""

from __future__ import annotations

import sys
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from meshwright._errors import error

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = "np.dtype[Any]"


class _BFloat16:
    """Stands in for the type that NumPy lacks. Arrays hold its numbers as float32."""

    name, kind, itemsize, type = "bfloat16", "f", 2, np.float32

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return _plain_name(other) == self.name

    def __hash__(self) -> int:
        return hash(self.name)


def _plain_name(dtype: object) -> str:
    return str(dtype).rpartition(".")[2].lower()


bfloat16 = cast("DType", _BFloat16())
float16, float32, float64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))
int8, int16, int32, int64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
bool_ = np.dtype("bool")
_OWN = frozenset({float16, float32, float64, int8, int16, int32, int64, bool_})
# Data of these types are widened, which loses nothing.
_WIDER = {"bfloat16": float32, "uint8": int16, "uint16": int32, "uint32": int64}
_PRECISIONS = {"bf16": bfloat16, "f16": float16, "f32": float32}
_DLPACK_CPU = 1

_default = float32


def set_default_dtype(dtype: Any) -> None:
    """Sets the type of new layers' parameters, and of new float tensors."""
    global _default  # noqa: PLW0603
    if as_dtype(dtype).kind != "f":
        raise error(f"the default type is a float, such as float32, and not {dtype}")
    _default = as_dtype(dtype)


def get_default_dtype() -> DType:
    return _default


def as_dtype(dtype: Any) -> DType:
    """From NumPy's, PyTorch's or Paddle's name for it. None is the default float type."""
    if dtype is None:
        return _default
    if bfloat16 == dtype:
        return bfloat16
    for spelling in (dtype, _plain_name(dtype)):
        try:
            if (found := np.dtype(spelling)) in _OWN:
                return found
        except TypeError:
            continue
    names = ", ".join(sorted(map(str, [*_OWN, bfloat16])))
    raise error(f"there are no tensors of {dtype}; use one of {names}")


def precision_name(precision: Any) -> str:
    """A plan's word for it. It may also be given as a type."""
    for name, dtype in _PRECISIONS.items():
        if precision is dtype.type or _plain_name(precision) in (name, dtype.name):
            return "f32" if precision is np.float32 else name
    raise error(f"there is no precision {precision!r}; use 'bf16', 'f16' or 'f32'")


def host_type(dtype: DType) -> DType:
    """That of the arrays which hold such numbers."""
    return float32 if bfloat16 == dtype else np.dtype(dtype)


def dtype_of(value: Any, array: Array) -> DType:
    """The type of `value`, of which `as_array` has made `array`."""
    is_narrower = value is not array and bfloat16 == getattr(value, "dtype", None)
    return bfloat16 if is_narrower else array.dtype


def converted(array: Array, dtype: DType, copy: bool = True) -> Array:
    """Row-major, and rounded to the nearest numbers of `dtype`."""
    held = array.astype(host_type(dtype), order="C", copy=copy)
    if bfloat16 != dtype:
        return held
    bits = held.view(np.uint32).astype(np.int64)
    nearest = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16
    return np.where(np.isnan(held), held, np.asarray(nearest).astype(np.uint32).view(np.float32))


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) or hasattr(value, "__dlpack__")


def is_trained_by_torch(value: object) -> bool:
    """Whether it is a PyTorch parameter that is not frozen, or was computed with a gradient."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor) or not value.requires_grad:
        return False
    return isinstance(value, torch.nn.Parameter) or value.grad_fn is not None


def is_meta(value: object) -> bool:
    """Whether it is a PyTorch tensor that has a shape and no elements."""
    return getattr(value, "is_meta", False) is True


def like_meta(tensor: Any) -> Array:
    """Zeros of its shape and type, which take no memory."""
    return np.broadcast_to(np.zeros((), host_type(as_dtype(tensor.dtype))), tuple(tensor.shape))


def _from_dlpack(tensor: Any) -> Array:
    if is_meta(tensor):
        raise error("a tensor on the meta device has no elements; give one that has")
    if getattr(tensor, "requires_grad", False):
        tensor = tensor.detach()
    if bfloat16 == getattr(tensor, "dtype", None):
        tensor = tensor.float() if hasattr(tensor, "float") else tensor.astype("float32")
    # PyTorch may keep a negation pending, which DLPack leaves out.
    if hasattr(tensor, "resolve_neg"):
        tensor = tensor.resolve_conj().resolve_neg()
    try:
        if tensor.__dlpack_device__()[0] == _DLPACK_CPU:
            return np.from_dlpack(tensor)
        return np.from_dlpack(tensor, device="cpu")
    except (BufferError, RuntimeError, TypeError) as cause:
        raise error(
            f"cannot read a {type(tensor).__name__} through DLPack: {cause}; "
            "move it to the CPU, as float32, float64 or integers"
        ) from cause


def as_array(value: Any) -> Array:
    """Row-major and of one of our types. It is a view of `value` unless that rules it out."""
    if type(value) is np.ndarray and value.dtype in _OWN and value.flags.c_contiguous:
        return value
    if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
        value = _from_dlpack(value)
    array = np.asarray(value)
    native = array.dtype.newbyteorder("=")
    dtype = native if native in _OWN else _WIDER.get(native.name)
    if dtype is None:
        raise error(f"there are no tensors of {array.dtype}; convert it to floats or integers")
    return np.asarray(array, dtype, order="C")


def as_data(value: Any, dtype: Any = None) -> Array:
    """Likewise, but Python's floats get the default type."""
    array = as_array(value)
    if dtype is None and (is_array(value) or array.dtype.kind != "f"):
        return array
    return converted(array, as_dtype(dtype), copy=False)


def declared_type(value: Any, array: Array, dtype: Any = None) -> DType:
    """The type of the numbers in `array`, which is `as_data(value, dtype)`."""
    if dtype is None and (is_array(value) or array.dtype.kind != "f"):
        return dtype_of(value, array)
    return as_dtype(dtype)
