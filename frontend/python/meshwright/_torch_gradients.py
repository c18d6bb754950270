"""An export has only the forward ops and `detach()`. Whatever else steers PyTorch's gradients is
rewritten with `detach()` here, or refused.

Importing this file imports PyTorch.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from meshwright._errors import Error, Line, error, is_library, user_line

_HOOKS = ("register_hook", "register_post_accumulate_grad_hook")
_OPERATORS_IN_PLACE = ("__setitem__", "__ipow__", "__ifloordiv__", "__imod__")
# They read no elements.
_SETTINGS = ("requires_grad_", "__set__", "__get__")
_VIEWS = ("T", "mT", "H", "mH", "real")


def _lost(what: str, culprit: Callable[..., Any] | None = None) -> Error:
    code = getattr(culprit and inspect.unwrap(culprit), "__code__", None)
    is_users = code is not None and not is_library(code.co_filename)
    return error(
        f"from_torch cannot keep {what}, so the gradient would be wrong; remove it, or write its "
        "effect with detach(): (2 * x).detach() - x reverses a gradient, and "
        "x + (x.round() - x).detach() passes one straight through",
        Line(code.co_filename, code.co_firstlineno) if code and is_users else None,
    )


def check_hooks(module: torch.nn.Module) -> None:
    """Refuses those that were registered before the call."""
    everywhere = torch.nn.modules.module
    tables: list[Any] = [everywhere._global_backward_hooks, everywhere._global_backward_pre_hooks]
    for part in module.modules():
        tables += [part._backward_hooks, part._backward_pre_hooks]
    for parameter in module.parameters():
        tables += [parameter._backward_hooks, parameter._post_accumulate_grad_hooks]
    for table in filter(None, tables):
        raise _lost("a backward hook", next(iter(table.values())))


def _detached(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach() if tensor.is_floating_point() else tensor


def _memory(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


class GradientKeeper(TorchFunctionMode):
    """Sees each call that a module makes while it is exported."""

    def __init__(self) -> None:
        super().__init__()
        # Each table holds the tensor of its key too, so that no other takes the same id.
        self._cut: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._overwritten: dict[int, tuple[torch.Tensor, Line]] = {}
        # By memory, the tensors of which there is a detached alias.
        self._aliased: dict[int, torch.Tensor] = {}

    def checked(self, values: Any) -> Any:
        """The tensors that are to be used in place of `values`."""
        return tree_map_only(torch.Tensor, self._checked, values)

    def _checked(self, tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) in self._cut:
            return self._cut[id(tensor)][1]
        if not torch.is_grad_enabled():
            return tensor
        if custom := getattr(tensor.grad_fn, "_forward_cls", None):
            raise _lost(f"the backward of the autograd.Function {custom.__name__}", custom.backward)
        if id(tensor) in self._overwritten:
            raise error(
                "from_torch cannot hide this change in place from the gradient, as no_grad, "
                "detach() and .data do in PyTorch; write x = x + (changed - x).detach()",
                self._overwritten[id(tensor)][1],
            )
        return tensor

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        attribute = getattr(func.__self__, "__name__", "") if name in ("__get__", "__set__") else ""
        if name in _HOOKS:
            raise _lost("a hook on a gradient")
        args, kwargs = self.checked((args, kwargs or {}))
        if name == "__set__" and attribute == "data":
            raise _lost("an assignment to .data")
        if name in ("detach", "detach_") or attribute == "data":
            return self._detach(args[0], in_place=name == "detach_")
        if name in _SETTINGS and attribute not in _VIEWS:
            return func(*args, **kwargs)
        changes = name.endswith("_") and not name.endswith("__")
        if args and (changes or name in _OPERATORS_IN_PLACE or kwargs.get("inplace")):
            return self._change(func, args, kwargs)
        result = func(*args, **kwargs)
        if torch.is_grad_enabled():
            return result
        # A call such as contiguous() may give its very argument, which keeps its gradient.
        given = set(map(id, tree_leaves((args, kwargs))))
        return tree_map_only(torch.Tensor, lambda x: x if id(x) in given else _detached(x), result)

    def _detach(self, tensor: torch.Tensor, in_place: bool) -> torch.Tensor:
        detached = tensor.detach()
        if in_place:
            self._cut[id(tensor)] = tensor, detached
        elif tensor.requires_grad:
            self._aliased[_memory(tensor)] = tensor
        return detached

    def _change(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Calls a function that writes to its first argument."""
        target, *others = args
        if not torch.is_grad_enabled():
            others, kwargs = tree_map_only(torch.Tensor, _detached, (others, kwargs))
        if isinstance(target, torch.Tensor):
            if not target.requires_grad:
                unaware = self._aliased.get(_memory(target))
            else:
                base = target if target._base is None else target._base
                unaware = None if torch.is_grad_enabled() else base
            if unaware is not None:
                self._overwritten[id(unaware)] = unaware, user_line()
        return func(target, *others, **kwargs)
