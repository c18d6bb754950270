"""Modules on PyTorch's meta device, whose tensors have shapes and no values."""

from __future__ import annotations

import mmap
from typing import Any

from meshwright._errors import error

# MAP_NORESERVE, which the mmap module has only from Python 3.13 on.
_UNRESERVED = 0x4000


def stand_in(tensor: Any) -> Any:
    """The like of a meta tensor on the CPU, where the module's other tensors are. The exporter
    reads only its shape, and the system gives memory only to pages that are touched."""
    import torch

    size = max(tensor.numel(), 1) * tensor.element_size()
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | _UNRESERVED)
    made = torch.frombuffer(pages, dtype=tensor.dtype)[: tensor.numel()].view(tensor.shape)
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return torch.nn.Parameter(made, tensor.requires_grad) if is_parameter else made


def check_attributes(module: Any) -> None:
    import torch

    for path, child in module.named_modules():
        for name, value in vars(child).items():
            if isinstance(value, torch.Tensor) and value.is_meta:
                raise error(
                    f"'{path + '.' * bool(path)}{name}' is on the meta device and is no parameter "
                    "or buffer, so nothing can give it a value; make it on the CPU, or register it"
                )
