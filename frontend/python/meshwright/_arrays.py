"""Element types, and data from outside as NumPy arrays."""

from __future__ import annotations

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from meshwright._errors import error

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = "np.dtype[Any]"

float32, float64 = np.dtype("float32"), np.dtype("float64")
int8, int16, int32, int64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
bool_ = np.dtype("bool")
_OWN = frozenset({float32, float64, int8, int16, int32, int64, bool_})
# Data of these types are widened, which loses nothing.
_WIDER = {"float16": float32, "uint8": int16, "uint16": int32, "uint32": int64}
_DLPACK_CPU = 1

_default = float32


def set_default_dtype(dtype: Any) -> None:
    """Sets the type of new layers' parameters, and of new float tensors."""
    global _default  # noqa: PLW0603
    if as_dtype(dtype).kind != "f":
        raise error(f"the default type is float32 or float64, not {dtype}")
    _default = as_dtype(dtype)


def get_default_dtype() -> DType:
    return _default


def as_dtype(dtype: Any) -> DType:
    """From NumPy's, PyTorch's or Paddle's name for it. None is the default float type."""
    if dtype is None:
        return _default
    for spelling in (dtype, str(dtype).rpartition(".")[2].lower()):
        try:
            if (found := np.dtype(spelling)) in _OWN:
                return found
        except TypeError:
            continue
    names = ", ".join(sorted(map(str, _OWN)))
    raise error(f"there are no tensors of {dtype}; use one of {names}")


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) or hasattr(value, "__dlpack__")


def is_trained_by_torch(value: object) -> bool:
    """Whether it is a PyTorch parameter that is not frozen, or was computed with a gradient."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor) or not value.requires_grad:
        return False
    return isinstance(value, torch.nn.Parameter) or value.grad_fn is not None


def _from_dlpack(tensor: Any) -> Array:
    if getattr(tensor, "requires_grad", False):
        tensor = tensor.detach()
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
    return np.asarray(array, as_dtype(dtype), order="C")
