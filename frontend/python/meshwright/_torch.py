"""PyTorch modules as layers, by way of PyTorch's exporter and our ONNX import."""

from __future__ import annotations

import copy
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Hashable
from typing import Any

from meshwright._arrays import as_array, is_array, is_meta, like_meta
from meshwright._errors import Error, error, is_library, user_line, warn, with_source
from meshwright._state import Buffer, Parameter, Variable
from meshwright._tensor import Tensor
from meshwright._torch_meta import check_attributes, stand_in
from meshwright._tracing import as_tensor, cursor
from meshwright._trees import leaves, map_with_paths, rebuilt
from meshwright.nn._module import Layer

# The name of the module inside the wrapper that is exported.
_INNER = "m"
# The import takes an output of this name, and then a buffer's, for that buffer's new value.
_UPDATE = "update of "
_MOST_EXPORTS = 8


class _Export:
    """A file with the module's weights, which lasts as long as this. Copies of a layer share it."""

    def __init__(self) -> None:
        folder = tempfile.mkdtemp(prefix="meshwright-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.path = os.path.join(folder, "module.onnx")
        # What the module returned, with a Tensor's class in place of each tensor.
        self.result: Any = None

    def __deepcopy__(self, memo: dict[int, Any]) -> _Export:
        return self


class _Fields(dict[str, Any]):
    """For a dictionary whose entries are attributes too, as those of Hugging Face's outputs are."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the module's result has no '{name}', only {list(self)}")
        return self[name]


class TorchPart(Layer):
    """Holds the state of one of a PyTorch module's children."""

    def __getitem__(self, key: int | str) -> Any:
        return list(self.children())[key] if isinstance(key, int) else getattr(self, key)

    def __len__(self) -> int:
        return len(list(self.children()))

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        raise error("only the whole module can be called; give this part to from_torch by itself")


def _variable(tensor: Any, is_parameter: bool) -> Variable:
    kind = Parameter if is_parameter else Buffer
    made = kind._without_value(tensor.shape, tensor.dtype) if tensor.is_meta else kind(tensor)
    if isinstance(made, Parameter):
        made._requires_grad = tensor.requires_grad
    return made


def _mirror(module: Any, layer: Layer, made: dict[int, Any]) -> None:
    layer._training = module.training
    for name, tensor in module._parameters.items():
        if tensor is not None and id(tensor) not in made:
            made[id(tensor)] = _variable(tensor, tensor.is_floating_point())
        if tensor is not None:
            layer._members[name] = made[id(tensor)]
    for name, tensor in module._buffers.items():
        if tensor is not None:
            layer._members[name] = made.setdefault(id(tensor), _variable(tensor, False))
    layer._unsaved |= module._non_persistent_buffers_set
    for name, child in module._modules.items():
        if child is not None and id(child) not in made:
            _mirror(child, made.setdefault(id(child), TorchPart()), made)
        if child is not None:
            layer._members[name] = made[id(child)]


def _reworded(message: str, path: str) -> str:
    """An import's message, without the temporary file and the wrapper around the module."""
    message = re.sub(rf"(?<= in ){_INNER}\.| in {_INNER}(?=[ :])|(?<='){_INNER}\.", "", message)
    found = re.search(r" at (\S+\.py):(\d+)", message)
    if found is None or is_library(found[1]):
        return message.replace(path, str(user_line()))
    return message.replace(found[0], "", 1).replace(path, f"{found[1]}:{found[2]}")


class TorchLayer(TorchPart):
    """Exports its module anew for each list of shapes with which it is called."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        from meshwright._torch_gradients import check_hooks

        check_hooks(module)
        check_attributes(module)
        _mirror(module, self, {})
        # The weights live on in this layer, so the copy may share them with the original.
        state = (*module.parameters(), *module.buffers())
        shared = {id(tensor): stand_in(tensor) if tensor.is_meta else tensor for tensor in state}
        named = (
            *module.named_parameters(_INNER, remove_duplicate=False),
            *module.named_buffers(_INNER, remove_duplicate=False),
        )
        self._meta = {name for name, tensor in named if tensor.is_meta}
        self._module = copy.deepcopy(module, shared)
        self._exports: dict[Hashable, _Export] = {}

    def _export(self, call: tuple[Any, Any], modes: dict[str, bool]) -> _Export:
        import torch

        from meshwright._torch_export import write_onnx
        from meshwright._torch_gradients import GradientKeeper

        given = leaves(call)
        fixed = map_with_paths(
            lambda path, x: (path, x.shape, str(x.dtype)) if _is_input(x) else (path, x), call
        )
        key = (repr(fixed), *modes.values())
        if key in self._exports:
            self._exports[key] = self._exports.pop(key)
            return self._exports[key]
        export = _Export()
        names: list[str] = []

        class Flat(torch.nn.Module):
            def forward(self, *inputs: Any) -> tuple[Any, ...]:
                # A copy, which the module may change in place.
                remaining = (x.clone() for x in inputs)
                arguments, keywords = rebuilt(
                    call, (next(remaining) if _is_input(x) else x for x in given)
                )
                before = {name: (x, x._version) for name, x in self.named_buffers()}
                with GradientKeeper() as keeper:
                    result = getattr(self, _INNER)(*arguments, **keywords)
                found = keeper.checked(leaves(result))
                export.result = rebuilt(
                    result, (Tensor if torch.is_tensor(x) else x for x in found)
                )
                outputs = {f"output {n}": x for n, x in enumerate(filter(torch.is_tensor, found))}
                for name, x in self.named_buffers():
                    if name in before and (
                        before[name][0] is not x or before[name][1] != x._version
                    ):
                        outputs[_UPDATE + name] = x.clone()
                names[:] = outputs
                return tuple(outputs.values())

        flat = Flat()
        flat.add_module(_INNER, self._module)
        for name, child in self._module.named_modules():
            child.training = modes[name]
        inputs = [
            torch.zeros(x.shape, dtype=getattr(torch, x.dtype.name)) for x in given if _is_input(x)
        ]
        # As they may get gradients, PyTorch is to keep track of what depends on them.
        inputs = [x.requires_grad_(x.is_floating_point()) for x in inputs]
        write_onnx(flat, tuple(inputs), names, export.path, self._meta)
        self._exports[key] = export
        if len(self._exports) > _MOST_EXPORTS:
            del self._exports[next(iter(self._exports))]
        return export

    def _modes(self) -> dict[str, bool]:
        return {name: layer._mode() for name, layer in self.named_modules()}

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        at = cursor()
        call = map_with_paths(
            lambda _, x: as_tensor(x) if is_array(x) else x, (arguments, keywords)
        )
        export = self._export(call, self._modes())
        state: dict[str, Tensor] = {**dict(self._named_state(_INNER))}
        inputs = {f"input {n}": x for n, x in enumerate(filter(_is_input, leaves(call)))}
        bound = {name: tensor._resolve(at) for name, tensor in (state | inputs).items()}
        try:
            outputs = at.trace.graph.splice(at.place(), export.path, bound)
        except Error as failure:
            raise with_source(Error(_reworded(str(failure), export.path))) from None
        warn(_reworded(text, export.path) for text in at.trace.graph.take_warnings())
        for name in [name for name in outputs if name.startswith(_UPDATE)]:
            buffer = state[name.removeprefix(_UPDATE)]
            assert isinstance(buffer, Buffer)
            buffer.assign(at.wrap(outputs.pop(name)))
        results = iter(at.results([outputs[f"output {n}"] for n in range(len(outputs))]))
        result = rebuilt(
            export.result, (next(results) if x is Tensor else x for x in leaves(export.result))
        )
        return _Fields(result) if isinstance(result, dict) else result


def _is_input(value: object) -> bool:
    return isinstance(value, Tensor) or is_array(value)


def _as_example(value: Any) -> Any:
    if is_meta(value):
        return like_meta(value)
    return as_array(value) if is_array(value) else value


def from_torch(module: Any, example_inputs: Any = None) -> TorchLayer:
    """A layer that computes as `module` does, with a copy of its state under the same names.

    `example_inputs`, a tensor or a tuple or a dictionary of keywords, are exported at once, so that
    a module which cannot be fails here. The layer may then be called with any other shapes.
    """
    import torch

    if not isinstance(module, torch.nn.Module):
        raise error(f"from_torch takes a torch.nn.Module, not a {type(module).__name__}")
    layer = TorchLayer(module)
    if example_inputs is not None:
        given = map_with_paths(lambda _, x: _as_example(x), example_inputs)
        arguments = tuple(given) if isinstance(given, tuple | list) else (given,)
        layer._export(((), given) if isinstance(given, dict) else (arguments, {}), layer._modes())
    return layer
