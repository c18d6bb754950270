"""The state that no layer owns: the optimizer's, and the step of the random numbers.

A function's programs take turns on it, and may update different parameters. As in PyTorch, Adam
then counts each parameter's own updates. Those that every program has updated share one count.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from meshwright import _clock, _native
from meshwright._errors import Error, error
from meshwright._saved import Saved
from meshwright._sharded_state import COMMON_STEPS, MOMENTS, OWN_STEPS
from meshwright._state import Buffer, Parameter, Variable
from meshwright._steps import Step

_RANDOM_STEP = "random.step"


def _split(name: str) -> tuple[str, str]:
    stem, dot, last = name.rpartition(".")
    return stem, dot + last


def _with_moments(state: Sequence[str]) -> set[str]:
    return {stem for stem, suffix in map(_split, state) if suffix in MOMENTS}


def check_optimizer_state(saved: Saved, needed: Sequence[str]) -> None:
    """A parameter that had not been trained may lack what the others have."""
    stored = {name for name, _, _, _ in saved.checkpoint.state()}
    optional = {OWN_STEPS} | {_split(name)[1] for name in stored} & {*MOMENTS}
    missing = [
        name
        for name in needed
        if name not in stored and name != _RANDOM_STEP and _split(name)[1] not in optional
        if not _native.may_start_afresh(name)
    ]
    if missing:
        raise error(
            f"the checkpoint '{saved.path}' lacks the optimizer's {', '.join(missing[:8])}; "
            "to take its weights alone, load the file that `dist-ckpt merge` makes of it"
        )


class OptimizerState:
    def __init__(self) -> None:
        self.variables: dict[str, Variable] = {}
        self._first_values: dict[str, float] = {}
        # The parameters that have moments, by name.
        self._owners: dict[str, Variable] = {}
        # The names of those that share the count. It only shrinks, and is None at first.
        self._in_step: set[str] | None = None
        # What state the optimizer needs of a checkpoint is known only once a step is loaded.
        self.unchecked: Saved | None = None
        self._is_refused = False

    def _restart(self, name: str) -> None:
        self.variables[name]._start_as(self._first_values.get(name, 0))

    def restart(self) -> None:
        """Gives everything the value that it has before the first step."""
        for name in self.variables:
            self._restart(name)

    def _set_count(self, name: str, count: object) -> None:
        self.variables.setdefault(name, Buffer.zeros((), "int64")).set_value(count)

    def _forget(self, parameter: str) -> None:
        del self._owners[parameter]
        for name in self.variables.keys() & {parameter + end for end in (*MOMENTS, OWN_STEPS)}:
            self._restart(name)
        if self._in_step is not None:
            self._in_step.discard(parameter)
        _clock.tick()

    def mark(self, step: Step, is_trained: Callable[[Variable], bool], is_adam: bool) -> None:
        """Tells a new training step of its parameters' past. It holds until that changes."""
        trace, kept, alone = step.trace, set(), set()
        for name, variable in trace.labels.items():
            if not isinstance(variable, Parameter):
                continue
            if self._owners.get(name, variable) is not variable:
                self._forget(name)
            if name in self._owners:
                trace.graph.keep_state(trace.sources[variable])
                kept.add(name)
            has_missed = self._in_step is not None and name not in self._in_step
            if is_adam and has_missed and is_trained(variable):
                trace.graph.count_own_steps(trace.sources[variable])
                alone.add(name)
        sharing = None if self._in_step is None else set(self._in_step)
        # The step holds its trace, and its program is too large to wait for the garbage collector.
        weak: Step = weakref.proxy(step)

        def counts_rightly() -> bool:
            if not is_adam or self._in_step is None:
                return True
            if weak.updated is None:
                return sharing == self._in_step
            return weak.updated - alone <= self._in_step

        trace.assume(lambda: self._is_all_held(weak, kept) and counts_rightly())

    def _is_all_held(self, step: Step, kept: set[str]) -> bool:
        """Whether a checkpoint from this step's program would lack nothing."""
        labels, held = step.trace.labels, kept.union(step.updated or ())
        loaded = {} if step.program is None else step.program.variables
        return all(loaded.get(name, own) is own for name, own in self.variables.items()) and all(
            labels[name] is owner and name in held
            for name, owner in self._owners.items()
            if name in labels
        )

    def adopt(self, step: Step, runner: _native.Runner) -> None:
        """Takes up the state of a program that has just been loaded."""
        own = [entry for entry in runner.state() if entry[0] not in step.trace.labels]
        step.own_state = [name for name, _, _, _ in own]
        for name, shape, dtype, _ in own:
            known = self.variables.get(name)
            self._first_values[name] = runner.filling(name)
            if known is None or known.shape != tuple(shape):
                self.variables[name] = Buffer.zeros(shape, dtype)
                self._restart(name)
            elif known.dtype != np.dtype(dtype):
                self.variables[name] = Buffer(known.numpy(), dtype=dtype)
        if step.trains:
            owners = _with_moments(step.own_state)
            self._owners |= {name: step.trace.labels[name] for name in sorted(owners)}
            self._leave_behind(owners.intersection(step.updated or ()))

    def _leave_behind(self, updated: set[str]) -> None:
        """The parameters that are not among these carry on from the common count by themselves."""
        if self._in_step is None:
            self._in_step = updated
        elif left := self._in_step - updated:
            steps = self.variables[COMMON_STEPS].numpy()
            for name in sorted(left):
                self._set_count(name + OWN_STEPS, steps)
            self._in_step -= left
        _clock.tick()

    def restore(
        self,
        saved: Saved,
        state: Mapping[str, tuple[list[int], str]],
        parameters: Mapping[str, tuple[str, Variable]],
    ) -> None:
        """`state` is the checkpoint's. For each weight's name there, `parameters` has its name in
        our programs, which may be another if it is tied, and the weight."""
        self.restart()
        names = []
        for saved_name, (shape, dtype) in state.items():
            stem, suffix = _split(saved_name)
            name = parameters[stem][0] + suffix if stem in parameters else saved_name
            variable = self.variables.setdefault(name, Buffer.zeros(shape, dtype))
            variable._hold(home=(saved, saved_name))
            names.append(name)
        if _RANDOM_STEP not in state:
            self._set_count(_RANDOM_STEP, saved.checkpoint.progress()[0])
        owners = _with_moments(names)
        self._owners |= {name: weight for name, weight in parameters.values() if name in owners}
        sharing = owners - {stem for stem, suffix in map(_split, names) if suffix == OWN_STEPS}
        self._in_step = sharing if self._in_step is None else self._in_step & sharing
        for name in sorted(sharing - self._in_step):
            self._set_count(name + OWN_STEPS, saved.read(COMMON_STEPS))
        self.unchecked, self._is_refused = saved, False

    def check_checkpoint(self, step: Step) -> None:
        if self.unchecked is not None:
            try:
                check_optimizer_state(self.unchecked, step.own_state)
            except Error:
                self._is_refused = True
                raise
            self.unchecked, self._is_refused = None, False

    def drop_refused_checkpoint(self) -> bool:
        """For when weights are loaded in its place. Returns whether there was one."""
        if not self._is_refused:
            return False
        self.restart()
        self.unchecked, self._is_refused = None, False
        return True
