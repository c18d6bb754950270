"""Checkpoints and files of weights, as the homes of variables."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from meshwright import _clock, _native
from meshwright._arrays import Array, host_type
from meshwright._errors import error, warn
from meshwright._state import Buffer, Variable, stored_names
from meshwright._tracing import located


def _runtime_converts(dtype: str, variable: Variable) -> bool:
    rounds = dtype == "float32" and variable.is_floating_point()
    return rounds or np.can_cast(dtype, host_type(variable.dtype))


class Saved:
    """A checkpoint, of which each rank reads only its own part."""

    def __init__(self, path: str, for_cuda: bool, timeout: float) -> None:
        self.checkpoint = _native.open_checkpoint(path, for_cuda, timeout)
        self.path = path
        self.stamp = _clock.tick()

    def read(self, name: str) -> Array:
        return self.checkpoint.read(name)

    def send(self, name: str, runner: _native.Runner, as_name: str) -> None:
        runner.restore(as_name, self.checkpoint, name)

    def match(
        self, variables: Mapping[str, Variable]
    ) -> tuple[dict[Variable, str], dict[str, tuple[list[int], str]]]:
        """The saved name of each variable, and the shapes and types of the optimizer's state."""
        stored, own, extra = set(), {}, []
        with located():
            state = self.checkpoint.state()
        misfit = f"the checkpoint '{self.path}' does not fit the model"
        for name, shape, dtype, role in state:
            if (variable := variables.get(name)) is not None:
                if tuple(shape) != variable.shape or not _runtime_converts(dtype, variable):
                    raise error(
                        f"{misfit}: its '{name}' is {dtype} {shape}, and not a {variable!r}"
                    )
                stored.add(name)
            elif role == "PARAMETER":
                extra.append(name)
            else:
                own[name] = (shape, dtype)
        found = stored_names(variables, stored, self.read, f"the checkpoint '{self.path}'")
        if missing := [name for name, variable in variables.items() if variable not in found]:
            raise error(f"{misfit}: it lacks {', '.join(missing[:8])}; use one of this model")
        if extra:
            raise error(
                f"{misfit}: nothing is named {', '.join(extra[:8])}; if the function reaches its "
                "layers indirectly, give them to the trainer as model="
            )
        return found, own


class WeightFiles:
    """Safetensors, Hugging Face's shards of them, or an .npz."""

    def __init__(self, path: str) -> None:
        self._path, self._weights = path, _native.open_weights(path)
        self.stamp = _clock.tick()

    def read(self, name: str) -> Array:
        return self._weights.read(name)

    def send(self, name: str, runner: _native.Runner, as_name: str) -> None:
        runner.take(as_name, self._weights, name)

    def load_into(self, variables: Mapping[str, Variable]) -> None:
        """Changes nothing if it fails. One of a tied weight's names is enough, and a buffer that is
        not there keeps its value."""
        parameters: dict[Variable, list[str]] = {}
        for name, variable in variables.items():
            if not isinstance(variable, Buffer):
                parameters.setdefault(variable, []).append(name)
        if how := self._weights.fit_prefix(list(parameters.values())):
            warn([f"the names in '{self._path}' are taken {how}"])
        state = {name: (shape, dtype) for name, shape, dtype, _ in self._weights.state()}
        found = stored_names(variables, state, self.read, f"'{self._path}'")
        missing = [n for n, v in variables.items() if v not in found and not isinstance(v, Buffer)]
        unused = [name for name in state if name not in variables]
        if missing:
            raise error(
                f"'{self._path}' lacks {missing[:8]}, and nothing uses {unused[:8]}; store every "
                "parameter under its name in the model"
            )
        for variable, name in found.items():
            variable._check_fits(*state[name], f"'{name}'")
        if unused:
            warn([f"the model has no use for {unused[:8]} in '{self._path}'"])
        for variable, name in found.items():
            # Under a launcher no process may need the whole model, so the file stays in use.
            if _native.process_count() > 1 and _runtime_converts(state[name][1], variable):
                variable._hold(home=(self, name))
            else:
                variable.set_value(self.read(name))
